//! How counts and measurements are written.

use crate::text::{self, figure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Numbers {
    /// 1,971,968
    #[default]
    Exact,
    /// 1.97 M
    Short,
    /// 197 万
    Chinese,
    /// 1971968, for other programs to read
    #[value(skip)]
    Bare,
}

impl Numbers {
    pub fn count(self, count: u64) -> String {
        match self {
            Self::Exact => None,
            Self::Short => text::scaled(count, &[(1e15, " P"), (1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " K")]),
            Self::Chinese => text::scaled(count, &[(1e12, " 万亿"), (1e8, " 亿"), (1e4, " 万")]),
            Self::Bare => Some(count.to_string()),
        }
        .unwrap_or_else(|| text::commas(count))
    }

    pub fn next(self) -> Self {
        match self {
            Self::Exact => Self::Short,
            Self::Short => Self::Chinese,
            Self::Chinese | Self::Bare => Self::Exact,
        }
    }
}

/// A share from 0 to 1, never shown as nothing when it is something.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".to_owned() } else { format!("{:.1}%", 100.0 * share) }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..9.95 => format!("{seconds:.1} s"),
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A time that may be far below a second.
pub fn brief_time(seconds: f64) -> String {
    match seconds {
        ..0.999_5e-3 => format!("{} µs", figure(seconds * 1e6)),
        ..0.999_5 => format!("{} ms", figure(seconds * 1e3)),
        _ => format!("{} s", figure(seconds)),
    }
}

/// How many times `new` is `old`.
pub fn ratio(old: u64, new: u64) -> String {
    match (old, new) {
        _ if old == new => "=".to_owned(),
        (0, _) | (_, 0) => "–".to_owned(),
        _ if old.abs_diff(new) < old / 100 => format!("×{:.3}", new as f64 / old as f64),
        _ => format!("×{}", figure(new as f64 / old as f64)),
    }
}

/// A bar of up to `width` cells, to an eighth of a cell.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (8 * width) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_in_each_style() {
        let styles = |count| [Numbers::Exact, Numbers::Short, Numbers::Chinese].map(|style| style.count(count));
        assert_eq!(styles(138_357_544), ["138,357,544", "138 M", "1.38 亿"]);
        assert_eq!(styles(12_443_648), ["12,443,648", "12.4 M", "1244 万"]);
        assert_eq!(styles(9_216), ["9,216", "9.22 K", "9,216"]);
    }
}
