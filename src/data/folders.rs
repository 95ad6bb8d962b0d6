//! A folder with a folder of pictures for each class, with or without training, validation and test parts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::labels::some_of;
use super::listing::{Listing, file_name, find_pictures, has_extension, shown};
use super::parts::{Part, Parts, Purpose};
use super::picture_set::{Class, PicturePart, PictureSet};
use super::{KINDS, table};
use crate::progress::Progress;
use crate::text;

/// Words that may stand beside a part's name without naming anything else, as in `training_set`.
const FILLERS: [&str; 10] = ["set", "dataset", "data", "images", "image", "imgs", "img", "split", "dir", "folder"];

/// A folder whose name could be that of a part.
#[derive(Clone)]
struct Candidate {
    folder: PathBuf,
    part: Part,
    /// The rest of its name: `seg` in `seg_train`, and `toy` in `toy_train`.
    stem: Vec<String>,
    /// Its place among the part's names, if it has exactly one of them.
    exact_rank: Option<usize>,
    contents: Listing,
    has_classes: bool,
}

impl Candidate {
    fn of(folder: &Path) -> Result<Option<Self>> {
        let name = file_name(folder).to_lowercase();
        let mut parts = Vec::new();
        let mut stem = Vec::new();
        for word in words(&name) {
            let bare = FILLERS.iter().find_map(|filler| word.strip_suffix(filler)).unwrap_or(&word);
            let is_year = word.len() == 4 && word.parse::<u16>().is_ok();
            match Part::named(bare) {
                Some(part) => parts.push(part),
                None if bare.is_empty() || is_year => {}
                None => stem.push(word),
            }
        }
        let part = match parts[..] {
            [part] => part,
            // `train_valid` holds both, so it can only be trained on, and only for want of anything else.
            [Part::Training, Part::Validation] => {
                stem.push("valid".to_owned());
                Part::Training
            }
            _ => return Ok(None),
        };
        let mut contents = Listing::of(folder)?;
        // Unpacking `train.zip` into a folder of its name gives `train/train`.
        if let [inner] = &contents.folders[..]
            && inner.file_name() == folder.file_name()
        {
            contents = Listing::of(inner)?;
        }
        let exact_rank = part.names().iter().position(|known| *known == name);
        let has_classes = contents.folders.iter().any(|class| holds_pictures(class));
        Ok(Some(Self { folder: folder.to_owned(), part, stem, exact_rank, contents, has_classes }))
    }

    fn name(&self) -> String {
        file_name(&self.folder)
    }

    fn has_class_among(&self, folders: &[PathBuf]) -> bool {
        self.contents.folders.iter().any(|class| folders.iter().any(|folder| folder.file_name() == class.file_name()))
    }

    /// Whether the two look like parts of one data set, rather than classes such as `toy_train` and `test_tube`.
    fn goes_with(&self, other: &Self) -> bool {
        let has_plain_name = self.stem.is_empty() || other.stem.is_empty();
        let are_alike = self.stem == other.stem || (has_plain_name && self.has_class_among(&other.contents.folders));
        self.part != other.part && self.has_classes && other.has_classes && are_alike
    }
}

/// The runs of letters and the runs of digits.
fn words(name: &str) -> Vec<String> {
    let runs = name.chars().chunk_by(|character| (character.is_alphabetic(), character.is_numeric()));
    let runs = runs.into_iter().filter(|((is_letter, is_digit), _)| *is_letter || *is_digit);
    runs.map(|(_, characters)| characters.collect()).collect()
}

fn holds_pictures(folder: &Path) -> bool {
    find_pictures(folder).next().is_some()
}

/// Those with the best claim: an exact name wins, and then a name that says nothing else.
fn best<'a>(candidates: impl Iterator<Item = &'a Candidate>) -> Vec<&'a Candidate> {
    candidates.min_set_by_key(|candidate| (candidate.exact_rank.unwrap_or(usize::MAX), !candidate.stem.is_empty()))
}

/// For each part, the folders that have an equal claim to it; and the folders that belong to none.
struct Layout {
    parts: Parts<Vec<Listing>>,
    unused: Vec<PathBuf>,
}

impl Layout {
    fn of(root: &Listing) -> Result<Self> {
        let mut candidates = Vec::new();
        for folder in &root.folders {
            candidates.extend(Candidate::of(folder)?);
        }
        let can_train = |candidate: &&Candidate| {
            let is_a_part = candidate.stem.is_empty() || candidates.iter().any(|other| candidate.goes_with(other));
            candidate.part == Part::Training && candidate.has_classes && is_a_part
        };
        let training = best(candidates.iter().filter(can_train));
        if training.is_empty() {
            Self::around_classes(root, &candidates)
        } else {
            Self::around_training(root, &candidates, &training)
        }
    }

    fn around_training(root: &Listing, candidates: &[Candidate], training: &[&Candidate]) -> Result<Self> {
        let mut unused = root.folders.clone();
        let parts = Parts::from_fn(|part| {
            let belongs = |candidate: &&Candidate| {
                let is_a_part = candidate.stem.is_empty() || candidate.goes_with(training[0]);
                candidate.part == part && candidate.has_classes && is_a_part
            };
            let found =
                if part == Part::Training { training.to_vec() } else { best(candidates.iter().filter(belongs)) };
            unused.retain(|folder| found.iter().all(|candidate| candidate.folder != *folder));
            contents_of(&found)
        });
        if parts.validation.is_none() && parts.test.is_none() {
            let mut class_like = Vec::new();
            for folder in &unused {
                let is_candidate = candidates.iter().any(|candidate| candidate.folder == *folder);
                if !is_candidate && Listing::of(folder)?.pictures().next().is_some() {
                    class_like.push(file_name(folder));
                }
            }
            ensure!(
                class_like.len() < 2,
                "{} could be the training part, or a class like {}; give that folder as the data, or rename it",
                training[0].name(),
                some_of(&class_like)
            );
        }
        Ok(Self { parts, unused })
    }

    /// The root's own folders are the classes, but for any that holds those classes again.
    fn around_classes(root: &Listing, candidates: &[Candidate]) -> Result<Self> {
        let has_opposite = root.folder("invalid").is_some();
        let held_out = candidates.iter().filter(|candidate| candidate.part != Part::Training);
        let held_out = held_out.filter(|candidate| !(has_opposite && candidate.name().eq_ignore_ascii_case("valid")));
        let held_out = held_out.collect_vec();
        let mut others = root.folders.clone();
        others.retain(|folder| held_out.iter().all(|candidate| candidate.folder != *folder));

        let mut found = Vec::new();
        for candidate in held_out {
            let is_plain = candidate.stem.is_empty();
            if candidate.has_classes && (candidate.has_class_among(&others) || (is_plain && others.is_empty())) {
                found.push(candidate);
            } else if is_plain && holds_pictures(&candidate.folder) {
                // `control` and `test` are two classes, but `train` and `test` are not.
                let is_second_class = matches!(&others[..], [other] if Part::named(&file_name(other)).is_none());
                ensure!(
                    (is_second_class || others.is_empty()) && !candidate.has_classes,
                    "{} is named like a part, but has no folder for each class; move it out of here or, if it is a \
                     class, rename it",
                    candidate.name()
                );
            }
        }
        let mut classes = root.clone();
        classes.folders.retain(|folder| found.iter().all(|candidate| candidate.folder != *folder));
        let mut unused = found.iter().map(|candidate| candidate.folder.clone()).collect_vec();
        let parts = Parts::from_fn(|part| {
            if part == Part::Training {
                return Some(vec![classes.clone()]);
            }
            let found = best(found.iter().copied().filter(|candidate| candidate.part == part));
            unused.retain(|folder| found.iter().all(|candidate| candidate.folder != *folder));
            contents_of(&found)
        });
        Ok(Self { parts, unused })
    }
}

fn contents_of(candidates: &[&Candidate]) -> Option<Vec<Listing>> {
    (!candidates.is_empty()).then(|| candidates.iter().map(|candidate| candidate.contents.clone()).collect())
}

/// Finds the pictures that `purpose` reads, and accounts for what it leaves out.
pub fn list(root: &Listing, purpose: Purpose, progress: &Progress) -> Result<PictureSet> {
    let Layout { parts, mut unused } = Layout::of(root)?;
    let training_folders = parts.training.iter().flatten().flat_map(|part| &part.folders);
    let known_classes = training_folders.filter(|folder| holds_pictures(folder)).map(|folder| file_name(folder));
    let known_classes = known_classes.collect_vec();
    let chosen = parts.choose(purpose).context("there is no training part")?;

    let mut lister = Lister { root: &root.path, progress, notes: Vec::new() };
    let main = lister.only_part(&chosen.main)?;
    let validation = chosen.validation.map(|folders| lister.only_part(&folders)).transpose()?;
    let unseen = match chosen.unseen.as_deref() {
        Some([test]) => Some(lister.part(test)?),
        several => {
            unused.extend(several.into_iter().flatten().map(|test| test.path.clone()));
            None
        }
    };
    if main.name.is_some() {
        lister.note_loose_pictures(root);
    }
    if !unused.is_empty() {
        let names = unused.iter().map(|folder| lister.name(folder)).join(", ");
        lister.notes.push(format!("{} not used: {names}", text::counted(unused.len(), "folder")));
    }

    if main.classes.len() < if purpose == Purpose::Training { 2 } else { 1 } {
        let is_data = |file: &&PathBuf| has_extension(file, &["npz", table::EXTENSIONS[0]]);
        if let Some(file) = root.files.iter().find(is_data) {
            bail!("there are no class folders here; to use {0}, give that file: --data {0}", shown(file));
        }
        let found = text::counted(main.classes.len(), "class folder");
        let need = if purpose == Purpose::Training { ", and training needs at least two" } else { "" };
        bail!("found {found} with images{need}; {KINDS}");
    }
    let notes = lister.notes;
    Ok(PictureSet { root: root.path.clone(), purpose, known_classes, main, validation, unseen, notes })
}

struct Lister<'a> {
    root: &'a Path,
    progress: &'a Progress,
    notes: Vec<String>,
}

impl Lister<'_> {
    fn name(&self, path: &Path) -> String {
        shown(path.strip_prefix(self.root).unwrap_or(path))
    }

    fn only_part(&mut self, folders: &[Listing]) -> Result<PicturePart> {
        let [folder] = folders else {
            let names = folders.iter().map(|folder| self.name(&folder.path)).join(" and ");
            bail!("{names} are named like the same part; call the one to use `train`, `val` or `test`");
        };
        self.part(folder)
    }

    fn part(&mut self, listing: &Listing) -> Result<PicturePart> {
        self.note_loose_pictures(listing);
        let mut classes = Vec::new();
        for folder in &listing.folders {
            let mut pictures = Vec::new();
            for picture in find_pictures(folder) {
                self.progress.advance(0)?;
                pictures.push(picture);
            }
            if pictures.is_empty() {
                self.notes.push(format!("skipped {}, which has no images", self.name(folder)));
            } else {
                classes.push(Class { name: file_name(folder), pictures });
            }
        }
        let name = (listing.path != self.root).then(|| self.name(&listing.path));
        Ok(PicturePart { name, classes })
    }

    fn note_loose_pictures(&mut self, listing: &Listing) {
        let loose = listing.pictures().map(|file| self.name(file)).collect_vec();
        if !loose.is_empty() {
            let count = text::counted(loose.len(), "image");
            self.notes.push(format!("skipped {count} outside any class folder: {}", some_of(&loose)));
        }
    }
}
