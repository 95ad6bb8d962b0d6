//! Small pieces of wording that every layer of the program needs.

use std::borrow::Cow;

use itertools::Itertools;

/// Replaces whatever a terminal would act on, so that a user's text can only ever be shown.
pub fn plain(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(acts) {
        return text.into();
    }
    let shown = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        c if acts(c) => '\u{fffd}',
        c => c,
    };
    text.chars().map(shown).collect::<String>().into()
}

/// [`plain`], keeping the line breaks.
pub fn plain_lines(text: &str) -> String {
    text.lines().map(plain).join("\n")
}

/// The program's own symbols, for a terminal that has only ASCII.
pub fn ascii(symbol: char) -> Option<char> {
    const PAIRS: [(&str, char); 18] = [
        ("─━–—−╌", '-'),
        ("│┃┆╎", '|'),
        ("┌┐└┘├┤┬┴┼╭╮╰╯⊕", '+'),
        ("×⊗✗", 'x'),
        ("→▸▶›≥", '>'),
        ("←◂≤", '<'),
        ("▾↓▼", 'v'),
        ("↑▲", '^'),
        ("·…░", '.'),
        ("❄●•◆★■✓", '*'),
        ("○◇□", 'o'),
        ("µ", 'u'),
        ("█▉▊▋▌▓⊞", '#'),
        ("▍▎▏▒", ':'),
        ("⌊⌈", '['),
        ("⌋⌉", ']'),
        ("≈±", '~'),
        ("Σ", 'S'),
    ];
    symbol
        .is_ascii()
        .then_some(symbol)
        .or_else(|| PAIRS.iter().find(|(from, _)| from.contains(symbol)).map(|(_, to)| *to))
}

/// `1234567` as `1,234,567`.
pub fn commas(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// A size in decimal units, to three figures.
pub fn bytes(count: u64) -> String {
    scaled(count, &[(1e12, " TB"), (1e9, " GB"), (1e6, " MB"), (1e3, " kB")]).unwrap_or_else(|| format!("{count} B"))
}

/// `count` to three figures in the first of `units` that it reaches.
pub fn scaled(count: u64, units: &[(f64, &str)]) -> Option<String> {
    // Rounding may carry into the next unit: 999,600 is 1.00 M, not 1000 K.
    let (size, unit) = units.iter().find(|(size, _)| count as f64 >= size * 0.9995 && count >= 1000)?;
    let value = count as f64 / size;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    Some(format!("{value:.decimals$}{unit}"))
}

/// A measurement to two or three figures, whatever its size.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if !size.is_finite() => "inf".to_owned(),
        0.0 => "0".to_owned(),
        size if !(0.001..1e5).contains(&size) => format!("{value:.1e}"),
        size if size >= 99.5 => format!("{value:.0}"),
        size if size >= 9.95 => format!("{value:.1}"),
        size if size >= 0.095 => format!("{value:.2}"),
        size if size >= 0.0095 => format!("{value:.3}"),
        _ => format!("{value:.4}"),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// `1 layer`, `2 layers`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", commas(count as u64))
}

/// The known name that `word` was most likely meant to be.
pub fn nearest<S: AsRef<str>>(word: &str, known: &[S]) -> Option<String> {
    let word = word.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let related = word.len() >= 3 && name.len() >= 3 && (name.starts_with(&word) || word.starts_with(&name));
        strsim::normalized_damerau_levenshtein(&word, &name) + if related { 0.4 } else { 0.0 }
    };
    let scored = known.iter().rev().map(|name| (likeness(name.as_ref()), name.as_ref()));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score >= 0.5).map(|(_, name)| name.to_owned())
}

/// The message for a name that is not among `known`: what it is, and the way out.
pub fn unknown<S: AsRef<str>>(what: &str, word: &str, known: &[S]) -> String {
    let way_out = match nearest(word, known) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none here".to_owned(),
        None => format!("choose from {}", known.iter().map(AsRef::as_ref).join(", ")),
    };
    format!("unknown {what} `{word}`; {way_out}")
}

/// A yes or no as people type it.
pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" => Some(true),
        "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1000, 215_216].map(commas), ["0", "999", "1,000", "215,216"]);
        assert_eq!([999, 1000, 999_600, 12_340_000].map(bytes), ["999 B", "1.00 kB", "1.00 MB", "12.3 MB"]);
    }

    #[test]
    fn escape_sequences_become_visible() {
        assert_eq!(plain("a\x1b[31m\u{9b}网\n"), "a\u{fffd}[31m\u{fffd}网 ");
    }

    #[test]
    fn typos_find_their_word() {
        let known = ["conv", "concat", "batch_norm", "stride"];
        for (typo, meant) in [("cnov", "conv"), ("Conv2d", "conv"), ("batchnorm", "batch_norm"), ("strides", "stride")]
        {
            assert_eq!(nearest(typo, &known).as_deref(), Some(meant));
        }
        assert_eq!(nearest("zebra", &known), None);
    }
}
