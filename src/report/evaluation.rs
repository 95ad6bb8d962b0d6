//! A classifier's scores by class, and its confusion matrix, as tables, JSON and a figure.

use std::fmt::Write;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::figure;
use super::table::{Align, Table};
use crate::run::{Confusion, Evaluation};
use crate::text;

/// More columns than this make no table that a person reads.
const MOST_COLUMNS: usize = 20;
/// The largest matrices that are written out in full, and drawn.
const MOST_WRITTEN: usize = 5_000;
const MOST_DRAWN: usize = 200;
const LISTED_MISTAKES: usize = 10;

/// A confusion matrix with the names of its classes.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub confusion: &'a Confusion,
    pub classes: &'a [String],
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "–".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}

impl Matrix<'_> {
    pub fn name(&self, class: usize) -> String {
        self.classes.get(class).map_or_else(|| class.to_string(), |name| text::plain(name).into_owned())
    }

    /// All classes if they are few, and otherwise those that have an image or a prediction.
    fn shown_classes(&self) -> Vec<usize> {
        let used = self.confusion.by_class().into_keys();
        let few = 0..if self.classes.len() <= MOST_COLUMNS { self.classes.len() } else { 0 };
        used.chain(few).sorted().dedup().collect()
    }

    /// A row for each of `rows`, with a column for how often it was taken for each of `columns`.
    fn table_of(&self, rows: &[usize], columns: &[usize], share: fn(Option<f64>) -> String) -> Table {
        let by_class = self.confusion.by_class();
        let mut table = Table::new(["class", ">images", ">recall", ">precision"]);
        table.columns.extend(columns.iter().map(|&class| (format!("as {}", self.name(class)), Align::Right)));
        for &label in rows {
            let counts = by_class.get(&label).copied().unwrap_or_default();
            let mut row =
                vec![self.name(label), counts.images.to_string(), share(counts.recall()), share(counts.precision())];
            row.extend(columns.iter().map(|&prediction| self.confusion.count(label, prediction).to_string()));
            table.rows.push(row);
        }
        table
    }

    /// For people. Its last row has the balanced accuracy, which is the mean recall.
    pub fn table(&self) -> Table {
        let classes = self.shown_classes();
        let columns = if classes.len() <= MOST_COLUMNS { &classes[..] } else { &[] };
        let mut table = self.table_of(&classes, columns, percent);
        let accuracy = format!("accuracy {}, balanced", percent(Some(self.confusion.accuracy())));
        let mut total =
            vec![accuracy, self.confusion.images().to_string(), percent(Some(self.confusion.balanced_accuracy()))];
        total.resize(table.columns.len(), String::new());
        table.total = Some(total);
        table
    }

    /// For programs: every class, and shares from 0 to 1.
    pub fn csv(&self) -> Result<String> {
        let all = self.all_classes()?;
        Ok(self.table_of(&all, &all, |share| share.map(|share| share.to_string()).unwrap_or_default()).to_csv())
    }

    fn all_classes(&self) -> Result<Vec<usize>> {
        let count = self.classes.len();
        ensure!(count <= MOST_WRITTEN, "a matrix of {} is too large to write", text::counted(count, "class"));
        Ok((0..count).collect())
    }

    pub fn mistakes(&self) -> impl Iterator<Item = String> {
        self.confusion.mistakes().into_iter().map(|([label, prediction], count)| {
            format!("{count:>4} × {} taken for {}", self.name(label), self.name(prediction))
        })
    }

    /// Each cell is shaded by its share of its row.
    pub fn svg(&self) -> Result<String> {
        const SIDE: f64 = 640.0;
        const NAME_LENGTH: usize = 24;
        let classes = self.shown_classes();
        ensure!(classes.len() <= MOST_DRAWN, "a matrix of more than {MOST_DRAWN} classes is too large to draw");
        let names = classes.iter().map(|&class| self.name(class).chars().take(NAME_LENGTH).collect::<String>());
        let names = names.collect_vec();
        let cell = SIDE / classes.len().max(1) as f64;
        let font = (0.75 * cell).min(20.0);
        let name_room = 0.65 * font * names.iter().map(|name| name.width()).max().unwrap_or(0) as f64;
        let left = 70.0 + name_room;
        let top = 100.0;
        let bottom = top + SIDE;
        let height = bottom + 0.72 * name_room + 80.0;

        let mut svg = String::new();
        let by_class = self.confusion.by_class();
        for ((row, &label), (column, &prediction)) in
            classes.iter().enumerate().cartesian_product(classes.iter().enumerate())
        {
            let count = self.confusion.count(label, prediction);
            if count == 0 {
                continue;
            }
            let share = count as f64 / by_class[&label].images as f64;
            let x = left + cell * column as f64;
            let y = top + cell * row as f64;
            let opacity = 0.06 + 0.94 * share;
            let _ = writeln!(
                svg,
                r##"<rect x="{x:.1}" y="{y:.1}" width="{cell:.1}" height="{cell:.1}" fill="#0072b2" fill-opacity="{opacity:.3}"/>"##
            );
            let digits = count.to_string();
            let size = (1.4 * cell / digits.len().max(2) as f64).min(22.0);
            let ink = if share > 0.6 { r#" fill="white""# } else { "" };
            svg += &figure::text([x + cell / 2.0, y + cell / 2.0 + size / 3.0], size, "middle", ink, &digits);
        }
        let _ = writeln!(
            svg,
            r##"<rect x="{left:.1}" y="{top}" width="{SIDE}" height="{SIDE}" fill="none" stroke="#333" stroke-width="1.5"/>"##
        );
        for (index, name) in names.iter().enumerate() {
            let middle = cell * (index as f64 + 0.5);
            svg += &figure::text([left - 10.0, top + middle + font / 3.0], font, "end", "", name);
            let [x, y] = [left + middle + font / 3.0, bottom + 8.0 + font / 2.0];
            svg += &figure::text([x, y], font, "end", &format!(r#" transform="rotate(-45 {x:.1} {y:.1})""#), name);
        }
        let scores = format!(
            "{}, accuracy {}, balanced {}",
            text::counted(self.confusion.images(), "image"),
            percent(Some(self.confusion.accuracy())),
            percent(Some(self.confusion.balanced_accuracy()))
        );
        svg += &figure::text([left, 48.0], 28.0, "start", "", "Confusion matrix");
        svg += &figure::text([left, 80.0], 20.0, "start", "", &scores);
        svg += &figure::text([left + SIDE / 2.0, height - 22.0], 22.0, "middle", "", "predicted class");
        svg += &figure::text([-(top + SIDE / 2.0), 34.0], 22.0, "middle", r#" transform="rotate(-90)""#, "true class");
        Ok(figure::document([(left + SIDE + 40.0).round(), height.round()], &svg))
    }
}

pub fn summary(evaluation: &Evaluation, classes: &[String]) -> String {
    let confusion = &evaluation.confusion;
    let matrix = Matrix { confusion, classes };
    let mut summary = format!(
        "{}: accuracy {}, balanced accuracy {}, loss {}\n\n",
        text::counted(confusion.images(), "image"),
        percent(Some(confusion.accuracy())),
        percent(Some(confusion.balanced_accuracy())),
        text::figure(evaluation.loss())
    );
    summary += &Table { total: None, ..matrix.table() }.to_text();
    if matrix.shown_classes().len() > MOST_COLUMNS {
        summary += &format!("\n{}\n", matrix.mistakes().take(LISTED_MISTAKES).join("\n"));
    }
    summary
}

pub fn json(evaluation: &Evaluation, classes: &[String]) -> Result<Value> {
    let confusion = &evaluation.confusion;
    let all = Matrix { confusion, classes }.all_classes()?;
    let by_class = confusion.by_class();
    let class = |&class: &usize| {
        let counts = by_class.get(&class).copied().unwrap_or_default();
        json!({ "name": classes[class], "images": counts.images, "recall": counts.recall(), "precision": counts.precision() })
    };
    let row = |&label: &usize| all.iter().map(|&prediction| confusion.count(label, prediction)).collect_vec();
    Ok(json!({
        "images": confusion.images(),
        "loss": evaluation.loss(),
        "accuracy": confusion.accuracy(),
        "balanced_accuracy": confusion.balanced_accuracy(),
        "classes": all.iter().map(class).collect_vec(),
        "confusion": all.iter().map(row).collect_vec(),
    }))
}
