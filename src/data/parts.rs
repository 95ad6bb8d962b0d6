//! The parts of a data set, their usual names, and which of them each purpose reads.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Training,
    Validation,
    Test,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Training, Self::Validation, Self::Test];

    /// In order of preference.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Training => &["train", "training", "训练集"],
            Self::Validation => &["val", "valid", "validation", "验证集"],
            Self::Test => &["test", "testing", "测试集"],
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.names().iter().any(|known| known.eq_ignore_ascii_case(name)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Training,
    Scoring,
}

/// Whatever stands for each part that the files have. Data with no parts is all for training.
pub struct Parts<T> {
    pub training: Option<T>,
    pub validation: Option<T>,
    pub test: Option<T>,
}

/// The parts that one purpose reads.
pub struct Chosen<T> {
    /// The images to train on, or to score.
    pub main: T,
    pub validation: Option<T>,
    /// A test part that training leaves unseen.
    pub unseen: Option<T>,
}

impl<T> Parts<T> {
    pub fn from_fn(mut find: impl FnMut(Part) -> Option<T>) -> Self {
        Self { training: find(Part::Training), validation: find(Part::Validation), test: find(Part::Test) }
    }

    /// `None` if there is nothing to train on, or to score.
    pub fn choose(self, purpose: Purpose) -> Option<Chosen<T>> {
        let Self { training, validation, test } = self;
        Some(match purpose {
            Purpose::Scoring => Chosen { main: test.or(validation).or(training)?, validation: None, unseen: None },
            Purpose::Training if validation.is_some() => Chosen { main: training?, validation, unseen: test },
            Purpose::Training => Chosen { main: training?, validation: test, unseen: None },
        })
    }
}

pub fn unseen_note(name: &str, images: usize) -> String {
    format!("{name} is not used: it keeps {} unseen, for `cnn-tui eval`", crate::text::counted(images, "image"))
}
