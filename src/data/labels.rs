//! Labels as people store them, and the classes that they imply.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::array::Array;
use super::parts::Purpose;
use crate::text;

const MAX_CLASSES: usize = 100_000;

pub struct Labels {
    pub name: String,
    pub values: Vec<u32>,
    /// The width of one-hot rows.
    declared_classes: Option<usize>,
}

impl Labels {
    /// Reads the labels of the `count` images in the array called `images`: a vector, a column or one-hot rows.
    pub fn read(mut array: Array, count: usize, images: &str) -> Result<Self> {
        let name = array.name.clone();
        let dims = array.dims_text();
        let (rows, width) = match array.dims[..] {
            [1, rows] if rows == count => (rows, 1),
            [rows] => (rows, 1),
            [rows, width @ 1..=MAX_CLASSES] => (rows, width),
            _ => bail!("{name} is {dims}; labels are a vector, a column or one-hot rows"),
        };
        ensure!(
            rows == count,
            "{name} has {}, but {images} has {}",
            text::counted(rows, "label"),
            text::counted(count, "image")
        );
        let numbers = array.number.decode(&array.read_all()?);
        let values = numbers.chunks(width).enumerate().map(|(image, row)| match *row {
            [label] if label.fract() == 0.0 && (0.0..MAX_CLASSES as f64).contains(&label) => Ok(label as u32),
            [label] => {
                bail!("image {image} has the label {label}, out of range: classes are numbered 0, 1, 2 and so on")
            }
            _ => match row.iter().positions(|&value| value != 0.0).exactly_one() {
                Ok(class) if row[class] == 1.0 => Ok(class as u32),
                _ => bail!("it is {dims}, but row {image} is not one-hot; give each image one class"),
            },
        });
        let values = values.collect::<Result<_>>().with_context(|| name.clone())?;
        Ok(Self { name, values, declared_classes: (width > 1).then_some(width) })
    }

    /// How many classes the labels stand for.
    pub fn classes(&self, purpose: Purpose) -> Result<usize> {
        let used = self.values.iter().map(|&label| label as usize).sorted_unstable().dedup().collect_vec();
        ensure!(!used.is_empty(), "there are no images");
        let classes = self.declared_classes.unwrap_or(used[used.len() - 1] + 1);
        if purpose == Purpose::Scoring {
            return Ok(classes);
        }
        ensure!(classes > 1, "every label is 0, and training needs at least two classes");
        // A leap after an unbroken run is a marker such as 255 for "unknown", which would add hundreds of classes.
        let run = used.iter().zip(used[0]..).take_while(|&(&label, next)| label == next).count();
        let last = used[run - 1];
        if self.declared_classes.is_none() && used[0] <= 1 && used.get(run).is_some_and(|&next| next > 2 * last + 20) {
            ensure_within(&self.values, last + 1)?;
        }
        Ok(classes)
    }
}

pub fn ensure_within(labels: &[u32], classes: usize) -> Result<()> {
    match labels.iter().find_position(|&&label| label as usize >= classes) {
        Some((image, label)) => bail!(
            "image {image} has the label {label}, out of range: the classes run from 0 to {}; relabel or remove it",
            classes - 1
        ),
        None => Ok(()),
    }
}

pub fn numbered(classes: usize) -> Vec<String> {
    (0..classes).map(|class| class.to_string()).collect()
}

/// A note on the classes that have no training image.
pub fn unused(classes: &[String], labels: &[u32]) -> Option<String> {
    let mut used = vec![false; classes.len()];
    for &label in labels {
        used[label as usize] = true;
    }
    let unused = classes.iter().zip(used).filter(|(_, used)| !used).map(|(name, _)| name.clone()).collect_vec();
    (!unused.is_empty())
        .then(|| format!("no training images for {}: {}", text::counted(unused.len(), "class"), some_of(&unused)))
}

/// The first few of `names`, and a count of the rest.
pub fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 10;
    if names.len() <= SHOWN {
        return names.join(", ");
    }
    format!("{}, and {} more", names[..SHOWN].join(", "), text::commas((names.len() - SHOWN) as u64))
}
