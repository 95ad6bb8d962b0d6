//! A table of picture paths and their labels, as a spreadsheet saves it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::labels::some_of;
use super::listing::is_picture;
use super::parts::{Part, Parts, Purpose};
use super::picture_set::{Class, PicturePart, PictureSet};
use crate::text;

pub const EXTENSIONS: &[&str] = &["csv", "tsv", "txt", "tab"];
const MAX_BYTES: u64 = 256_000_000;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The rows that decide the delimiter and the column of paths.
const SAMPLE_ROWS: usize = 200;
/// In order of preference, without spaces or underscores.
const LABEL_HEADINGS: [&str; 11] =
    ["label", "labels", "class", "classname", "labelname", "category", "target", "classid", "y", "标签", "类别"];
const PART_HEADINGS: [&str; 4] = ["split", "part", "set", "subset"];
/// What spreadsheets and pandas write for a value that is missing.
const MISSING: [&str; 8] = ["#N/A", "N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "<NA>", "NULL"];

struct Row {
    line: usize,
    cells: Vec<String>,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// Windows writes its paths with backslashes.
    fn path(&self, column: usize) -> PathBuf {
        self.cell(column).replace('\\', "/").into()
    }
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let rows = reader.into_records().flatten().map(|record| {
        let line = record.position().map_or(0, |position| position.line() as usize);
        Row { line, cells: record.iter().map(|cell| unquoted(cell.trim()).to_owned()).collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// A quote that follows a space does not open a quoted field, so it is still there.
fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim()
}

/// The delimiter and the column that give the most pictures.
fn find_paths(text: &str, folder: &Path) -> Result<(u8, usize)> {
    let mut best = None;
    let mut best_score = (0, 0);
    for delimiter in DELIMITERS {
        let mut scores: HashMap<usize, (usize, usize)> = HashMap::new();
        for row in rows(text, delimiter).take(SAMPLE_ROWS).filter(|row| row.cells.len() > 1) {
            for column in (0..row.cells.len()).filter(|&column| is_picture(&row.path(column))) {
                let (existing, named) = scores.entry(column).or_default();
                *existing += usize::from(folder.join(row.path(column)).is_file());
                *named += 1;
            }
        }
        for (column, score) in scores.into_iter().sorted() {
            if score > best_score {
                best_score = score;
                best = Some((delimiter, column));
            }
        }
    }
    best.context("it needs a column of picture paths, such as images/1.png, and a column of labels")
}

struct Table {
    header: Option<Row>,
    rows: Vec<Row>,
    paths: usize,
}

/// Where a row's class is written.
enum Labels {
    Column(usize),
    /// A column for each class, with a 1 in one of them.
    OneHot(Vec<usize>),
}

impl Table {
    fn heading(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| header.cell(column))
    }

    fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    /// The columns beside the paths that hold anything.
    fn other_columns(&self) -> Vec<usize> {
        let width = self.rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        (0..width).filter(|&column| column != self.paths && self.values(column).next().is_some()).collect()
    }

    /// Whether at least four in five of a column's values pass `test`.
    fn is_mostly(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        5 * self.values(column).filter(|value| test(value)).count() >= 4 * self.values(column).count()
    }

    fn part_column(&self) -> Option<usize> {
        let columns = self.other_columns();
        // A column of labels may well have trains in it.
        let is_headed = |column: usize| PART_HEADINGS.contains(&&*self.heading(column).to_lowercase());
        let names_parts = |&column: &usize| {
            let is_part = |value: &str| Part::named(value).is_some();
            self.is_mostly(column, is_part) || (is_headed(column) && self.values(column).any(is_part))
        };
        columns.iter().copied().find(names_parts).filter(|_| columns.len() > 1)
    }

    /// Whether the column only numbers the rows, as pandas' index does.
    fn is_index(&self, column: usize) -> bool {
        self.values(column).all(|value| value.parse::<u64>().is_ok()) && self.values(column).all_unique()
    }

    fn labels(&self) -> Result<Labels> {
        let mut columns = self.other_columns();
        let part_column = self.part_column();
        columns.retain(|&column| Some(column) != part_column);
        let plain_heading = |column: usize| self.heading(column).to_lowercase().replace([' ', '_'], "");
        for heading in LABEL_HEADINGS {
            let headed = columns.iter().copied().filter(|&column| plain_heading(column) == heading).collect_vec();
            match headed[..] {
                [] => {}
                [column] => return Ok(Labels::Column(column)),
                _ => bail!("several columns are headed `{heading}`; rename all but one"),
            }
        }
        if columns.len() > 1 {
            columns.retain(|&column| !self.is_index(column));
        }
        let is_class = |&column: &usize| {
            !self.heading(column).is_empty() && self.values(column).all(|it| matches!(&*class_name(it), "0" | "1"))
        };
        match columns[..] {
            [] => bail!("it has picture paths, but no column of labels"),
            [column] => Ok(Labels::Column(column)),
            _ if columns.iter().all(is_class) => Ok(Labels::OneHot(columns)),
            _ => {
                let name = |&column: &usize| match self.heading(column) {
                    "" => format!("column {}", column + 1),
                    heading => text::plain(heading).into_owned(),
                };
                let names = columns.iter().map(name).collect_vec();
                bail!("the labels could be in any of {}; put the heading `label` over them", some_of(&names))
            }
        }
    }

    /// `None` for a row with no label.
    fn label_of(&self, row: &Row, labels: &Labels) -> Result<Option<String>> {
        let label = match labels {
            Labels::Column(column) => row.cell(*column),
            Labels::OneHot(columns) => {
                let marked = columns.iter().filter(|&&column| class_name(row.cell(column)) == "1");
                let Ok(marked) = marked.at_most_one() else { bail!("line {} marks several classes", row.line) };
                marked.map_or("", |&column| self.heading(column))
            }
        };
        Ok((!label.is_empty() && !MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(label)))
            .then(|| class_name(label)))
    }
}

/// A label as the name of its class. A spreadsheet may write the class 30 as `30.0`, `30,00` or `3.0E+01`.
fn class_name(label: &str) -> String {
    let is_formatted = label.contains(['.', ',', '+']) && !label.ends_with('+');
    match label.replace(',', ".").parse::<f64>() {
        Ok(number) if is_formatted && number.fract() == 0.0 && !label.ends_with(",000") => number.to_string(),
        _ => text::plain(label).split_whitespace().join(" ").nfc().collect(),
    }
}

/// What two spellings of one class have in common. `A` and `a` are two letters, but `Cat` and `cat.` are a slip.
fn likeness(label: &str) -> String {
    let plain: String = label.trim_end_matches(['.', '。']).nfkc().collect();
    if plain.chars().count() > 1 { plain.to_lowercase() } else { plain }
}

/// Numbers in their order, and then words in theirs.
fn in_order<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    names.sorted_by_key(|name| (name.parse::<i64>().unwrap_or(i64::MAX), *name)).collect()
}

/// Finds the pictures that `purpose` reads, and accounts for the rows that it leaves out.
pub fn list(path: &Path, purpose: Purpose) -> Result<PictureSet> {
    ensure!(fs::metadata(path)?.len() <= MAX_BYTES, "it is over the limit of {}", text::bytes(MAX_BYTES));
    let bytes = fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it as \"CSV UTF-8\"");
    // Lines are numbered by their line feeds.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let folder = path.parent().unwrap_or(Path::new(""));
    let (delimiter, paths) = find_paths(&text, folder)?;

    let mut table = Table { header: None, rows: Vec::new(), paths };
    let mut strays = Vec::new();
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
    for row in rows(&text, delimiter) {
        let is_header_again = table.header.as_ref().is_some_and(|header| header.cells == row.cells);
        if is_picture(&row.path(paths)) {
            table.rows.push(row);
        } else if !table.rows.is_empty() {
            strays.extend((!is_header_again).then(|| row.line.to_string()));
        } else if table.header.as_ref().is_none_or(|title| filled(&row) >= filled(title)) {
            table.header = Some(row);
        }
    }
    let mut notes = Vec::new();
    if !strays.is_empty() {
        notes.push(format!("skipped {} with no picture: {}", text::counted(strays.len(), "line"), some_of(&strays)));
    }
    let parts = group(&table, folder, &mut notes)?;
    let known_classes = parts.training.iter().flat_map(|part| &part.classes).map(|class| class.name.clone()).collect();
    let chosen = parts.choose(purpose).context("it has no labelled picture to use")?;
    let has_classes = purpose == Purpose::Scoring || chosen.main.classes.len() > 1;
    ensure!(has_classes, "every training picture has the same label, and training needs at least two classes");
    Ok(PictureSet {
        root: folder.to_owned(),
        purpose,
        known_classes,
        main: chosen.main,
        validation: chosen.validation,
        unseen: chosen.unseen,
        notes,
    })
}

/// A word that stands once among labels that are all numbers is a slip, not a class.
fn ensure_no_stray_word<'a>(labels: impl ExactSizeIterator<Item = &'a (usize, String)>) -> Result<()> {
    let count = labels.len();
    match labels.filter(|(_, label)| label.parse::<i64>().is_err()).exactly_one() {
        Ok((line, label)) if count > 2 => {
            bail!("line {line} has the label `{label}`, and all others are whole numbers")
        }
        _ => Ok(()),
    }
}

/// Sorts the rows into parts and classes. Their order in the file does not matter.
fn group(table: &Table, folder: &Path, notes: &mut Vec<String>) -> Result<Parts<PicturePart>> {
    let labels = table.labels()?;
    let part_column = table.part_column();
    let mut grouped: [HashMap<String, Vec<PathBuf>>; 3] = Default::default();
    let mut first_listed = HashMap::new();
    let mut spellings: HashMap<String, String> = HashMap::new();
    let mut unlabelled = Vec::new();
    for row in &table.rows {
        let Some(label) = table.label_of(row, &labels)? else {
            unlabelled.push(row.line.to_string());
            continue;
        };
        let spelling = spellings.entry(likeness(&label)).or_insert_with(|| label.clone());
        ensure!(
            *spelling == label,
            "line {} has the label `{label}`, and an earlier one has `{spelling}`; spell each class one way",
            row.line
        );
        let picture = folder.join(row.path(table.paths));
        let (line, first_label) = first_listed.entry(picture.clone()).or_insert((row.line, label.clone()));
        ensure!(
            *first_label == label,
            "lines {line} and {} give {} the labels `{first_label}` and `{label}`; a picture has one class",
            row.line,
            text::plain(row.cell(table.paths))
        );
        let part = match part_column.map(|column| row.cell(column)) {
            None => Part::Training,
            Some(name) => Part::named(name).with_context(|| {
                format!("line {} has the part `{}`; write train, val or test", row.line, text::plain(name))
            })?,
        };
        grouped[part as usize].entry(label).or_default().push(picture);
    }
    ensure_no_stray_word(first_listed.values())?;
    if !unlabelled.is_empty() {
        let count = text::counted(unlabelled.len(), "line");
        notes.push(format!("skipped {count} with no label: {}", some_of(&unlabelled)));
    }
    Ok(Parts::from_fn(|part| {
        let pictures = &grouped[part as usize];
        let class = |name: &String| Class {
            name: name.clone(),
            pictures: pictures[name].iter().sorted().dedup().cloned().collect(),
        };
        let classes = in_order(pictures.keys()).into_iter().map(class).collect_vec();
        let name = part_column.map(|_| part.names()[0].to_owned());
        (!classes.is_empty()).then_some(PicturePart { name, classes })
    }))
}
