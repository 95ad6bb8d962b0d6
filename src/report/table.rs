//! One table, written for a terminal, a spreadsheet, Markdown or LaTeX. A cell is text in each of them.

use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub columns: Vec<(String, Align)>,
    pub rows: Vec<Vec<String>>,
    /// A last row, set apart.
    pub total: Option<Vec<String>>,
}

/// `cell` filled out to `width` columns of a terminal.
pub fn padded(cell: &str, width: usize, align: Align) -> String {
    let gap = " ".repeat(width.saturating_sub(cell.width()));
    if align == Align::Left { format!("{cell}{gap}") } else { format!("{gap}{cell}") }
}

impl Table {
    /// Headings that start with `>` are aligned to the right.
    pub fn new<S: AsRef<str>>(headings: impl IntoIterator<Item = S>) -> Self {
        let column = |heading: S| match heading.as_ref().strip_prefix('>') {
            Some(heading) => (heading.to_owned(), Align::Right),
            None => (heading.as_ref().to_owned(), Align::Left),
        };
        Self { columns: headings.into_iter().map(column).collect(), ..Self::default() }
    }

    fn headings(&self) -> Vec<String> {
        self.columns.iter().map(|(heading, _)| heading.clone()).collect()
    }

    /// The headings, the rows and the total, with each cell escaped and padded to its column.
    pub fn aligned(&self, escape: impl Fn(&str) -> String) -> Vec<Vec<String>> {
        let headings = self.headings();
        let rows = std::iter::once(&headings).chain(&self.rows).chain(&self.total);
        let rows = rows.map(|row| row.iter().map(|cell| escape(&text::plain(cell))).collect_vec()).collect_vec();
        let width =
            |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0);
        let widths = (0..self.columns.len()).map(width).collect_vec();
        let pad = |row: &Vec<String>| {
            itertools::izip!(row, &widths, &self.columns)
                .map(|(cell, &width, (_, align))| padded(cell, width, *align))
                .collect()
        };
        rows.iter().map(pad).collect()
    }

    pub fn to_text(&self) -> String {
        let mut lines = self.aligned(str::to_owned).iter().map(|row| row.join("  ")).collect_vec();
        let rule = "─".repeat(lines[0].width());
        if self.total.is_some() {
            lines.insert(lines.len() - 1, rule.clone());
        }
        lines.insert(1, rule);
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    /// Without the total, which a spreadsheet would add in a second time.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in std::iter::once(&self.headings()).chain(&self.rows) {
            // Memory takes any write.
            let _ = writer.write_record(row.iter().map(|cell| without_formula(&text::plain(cell))));
        }
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }

    pub fn to_markdown(&self) -> String {
        let mut rows = self.aligned(markdown);
        let rule = |(cell, (_, align)): (&String, &(String, Align))| {
            "-".repeat(cell.width().max(3) - 1) + if *align == Align::Right { ":" } else { "-" }
        };
        rows.insert(1, rows[0].iter().zip(&self.columns).map(rule).collect());
        rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect()
    }

    /// A `tabular` that needs no package.
    pub fn to_latex(&self) -> String {
        let mut lines = self.aligned(latex).iter().map(|row| format!("{} \\\\", row.join(" & "))).collect_vec();
        if self.total.is_some() {
            lines.insert(lines.len() - 1, "\\hline".to_owned());
        }
        lines.insert(1, "\\hline".to_owned());
        let aligns: String =
            self.columns.iter().map(|(_, align)| if *align == Align::Left { 'l' } else { 'r' }).collect();
        format!("\\begin{{tabular}}{{{aligns}}}\n\\hline\n{}\n\\hline\n\\end{{tabular}}\n", lines.join("\n"))
    }
}

fn within(letters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    letters.scan(0, move |used, letter| {
        *used += letter.width().unwrap_or(0);
        (*used <= width).then_some(letter)
    })
}

/// `text` in at most `width` cells, cut at its end.
pub fn clip(text: &str, width: usize) -> String {
    if text.width() <= width {
        text.to_owned()
    } else {
        within(text.chars(), width.saturating_sub(1)).chain((width > 0).then_some('…')).collect()
    }
}

/// Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first.
fn without_formula(cell: &str) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

pub fn markdown(cell: &str) -> String {
    let chars: Vec<char> = cell.chars().collect();
    let escape = |(at, &c): (usize, &char)| match c {
        // Between letters an underscore is no emphasis, and names are full of them.
        '_' if at > 0
            && chars[at - 1].is_alphanumeric()
            && chars.get(at + 1).is_some_and(|next| next.is_alphanumeric()) =>
        {
            c.to_string()
        }
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '!' | '#' => format!("\\{c}"),
        _ => c.to_string(),
    };
    chars.iter().enumerate().map(escape).collect()
}

fn latex(cell: &str) -> String {
    let escape = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        // After the `\\` that ends a row, these would be read as its options.
        '[' | '*' => format!("{{{c}}}"),
        '\\' => "\\textbackslash{}".to_owned(),
        '~' => "\\textasciitilde{}".to_owned(),
        '^' => "\\textasciicircum{}".to_owned(),
        '<' | '>' | '|' => format!("${c}$"),
        '×' => "$\\times$".to_owned(),
        '±' => "$\\pm$".to_owned(),
        '–' => "--".to_owned(),
        _ => c.to_string(),
    };
    cell.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hostile() -> Table {
        let rows = [["=SUM(A1)", "-1.5"], ["<b>网|络</b>\x1b[2J", "2"], ["_a_b_ 50% \\x", "3"]];
        Table { rows: rows.map(|row| row.map(str::to_owned).into()).into(), ..Table::new(["name", ">n"]) }
    }

    #[test]
    fn names_stay_text_in_every_format() {
        assert_eq!(hostile().to_csv(), "name,n\n'=SUM(A1),-1.5\n<b>网|络</b>\u{fffd}[2J,2\n_a_b_ 50% \\x,3\n");
        let markdown = hostile().to_markdown();
        assert!(
            markdown.contains("&lt;b&gt;网\\|络&lt;/b&gt;\u{fffd}\\[2J") && markdown.contains("\\_a_b\\_ 50% \\\\x"),
            "{markdown}"
        );
        assert!(hostile().to_latex().contains("\\_a\\_b\\_ 50\\% \\textbackslash{}x"));
    }

    #[test]
    fn chinese_lines_up() {
        assert!(hostile().to_text().lines().map(UnicodeWidthStr::width).all_equal());
    }
}
