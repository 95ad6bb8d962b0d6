//! From what a user names to a [`Model`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::python::{self, Code, METADATA_KEY, PRETRAINED, Place};
use super::{Model, Source, WeightsRecord, checkpoints, imported};
use crate::formats::onnx::{Import, is_onnx};
use crate::formats::weights::WeightsFile;
use crate::preset::{self, Choices, Preset};
use crate::text;
use crate::yaml::File;

/// A model as the user named it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Named {
    pub location: String,
    pub weights: Option<PathBuf>,
    /// The size to trace Python code at.
    pub input: Option<[usize; 3]>,
}

/// How a model came from Python code.
#[derive(Debug, Clone)]
pub(super) struct Provenance {
    pub named: Named,
    /// The user's files that it was made from, the model's own first.
    pub sources: Vec<PathBuf>,
}

/// A file of that name comes first.
pub(super) fn is_pretrained_word(weights: &Path) -> bool {
    weights == Path::new(PRETRAINED) && !weights.is_file()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

impl Named {
    pub fn new(location: String) -> Self {
        Self { location, weights: None, input: None }
    }

    pub fn check_is_not_code(&self) -> Result<()> {
        let location = &self.location;
        ensure!(Code::parse(location).is_none(), "{location} is code, which runs only when you name it yourself");
        Ok(())
    }

    /// [`Model::open`], which also runs any code that it names. So it is only for what the user has typed. `say` hears of
    /// each slow stage.
    pub fn open(&self, say: &dyn Fn(&str)) -> Result<Model> {
        let read_at = Some(SystemTime::now());
        let model = match Code::parse(&self.location) {
            Some(code) => self.run(&code, say).with_context(|| format!("cannot open {}", self.location))?,
            None => Model::open(&self.location, self.weights.as_deref())?,
        };
        Ok(Model { read_at, ..model })
    }

    fn run(&self, code: &Code, say: &dyn Fn(&str)) -> Result<Model> {
        ensure!(!code.name.is_empty(), "a name must follow the colon");
        let weights = self.weights.as_deref();
        let files = weights.filter(|weights| !is_pretrained_word(weights));
        let mut record = None;
        if let Some(path) = files.filter(|path| !is_onnx(path)) {
            record = WeightsRecord::read(WeightsFile::open(path)?.record(), path)?;
        }
        // Weights that were saved here go by the layers' names, and any others by the modules'.
        let own_weights = files.filter(|path| is_onnx(path) || record.is_some());
        let input = self.input.or(record.and_then(|record| record.options.input));
        let entry = code.export(weights.filter(|_| own_weights.is_none()), input, say)?;

        let mut model = Model::open(&entry.model.to_string_lossy(), own_weights)?;
        model.location.clone_from(&self.location);
        model.name = text::plain(&code.name).into_owned();
        if let Source::Onnx(about, _) = &mut model.source {
            about.idea = "Built by PyTorch.".to_owned();
            about.source = text::plain(&self.location).into_owned();
        }
        let mut sources = Vec::new();
        if let Place::File(path) = &code.place {
            sources.push(path.clone());
            sources.extend(entry.sources.into_iter().filter(|source| !crate::disk::is_same_file(source, path)));
        }
        sources.extend(files.map(Path::to_owned));
        model.provenance = Some(Provenance { named: self.clone(), sources });
        Ok(model)
    }
}

impl Model {
    /// `location` is a preset's name, a YAML file, an ONNX file, or weights that this program saved. `weights` is a
    /// safetensors file, a PyTorch checkpoint or an ONNX file. It never runs code.
    pub fn open(location: &str, weights: Option<&Path>) -> Result<Self> {
        Named::new(location.to_owned()).check_is_not_code()?;
        ensure!(
            !weights.is_some_and(is_pretrained_word),
            "only timm and torchvision publish weights, as in `torchvision:resnet18 --weights pretrained`; give {location} a file"
        );
        let path = Path::new(location);
        let stem = text::plain(&path.file_stem().unwrap_or_default().to_string_lossy()).into_owned();
        // A folder of results may well be named after its preset, so the preset comes first.
        let is_built_in = preset::built_in_file(location).is_some();
        let model = if is_onnx(path) {
            let import = Arc::new(Import::open(path)?);
            let model = Self::new(&stem, Source::Onnx(imported::about(&import), import.clone()));
            match weights {
                Some(weights) if weights != path => model.with_weights(Some(weights))?,
                _ => model.with_onnx_weights(import)?,
            }
        } else if has_extension(path, "safetensors") {
            Self::from_weights(path)?.with_weights(weights.or(Some(path)))?
        } else if has_extension(path, "py") {
            return Err(python::needs_name(path));
        } else if !is_built_in && (path.exists() || path.extension().is_some()) {
            checkpoints::check_is_model(path)?;
            Self::from_preset(&stem, Preset::read(path)?).with_weights(weights)?
        } else {
            Self::from_preset(&location.to_lowercase(), Preset::built_in(location)?).with_weights(weights)?
        };
        let file = (!is_built_in).then(|| path.to_owned());
        Ok(Self { location: location.to_owned(), file, is_built_in, ..model })
    }

    pub fn is_from_code(&self) -> bool {
        self.provenance.is_some()
    }

    /// What opens it again.
    pub fn named(&self) -> Named {
        match &self.provenance {
            Some(provenance) => provenance.named.clone(),
            None => Named { weights: self.weights_path().map(Path::to_owned), ..Named::new(self.location.clone()) },
        }
    }

    /// The network that a file of our own weights says that it is for.
    fn from_weights(path: &Path) -> Result<Self> {
        let record = WeightsRecord::read(WeightsFile::open(path)?.record(), path)?;
        let Some(record) = record.filter(|record| !record.preset.is_empty()) else {
            return Err(checkpoints::needs_model(path));
        };
        let preset = Preset::parse(&File::built_in(&path.to_string_lossy(), &record.preset))?;
        Ok(Self::from_preset(&text::plain(&record.model), preset))
    }

    pub(super) fn with_weights(mut self, path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(self) };
        if is_onnx(path) {
            return self.with_onnx_weights(Arc::new(Import::open(path)?));
        }
        let mut file = WeightsFile::open(path)?;
        let record = WeightsRecord::read(file.record(), path)?;
        if record.is_none()
            && let Some(Ok(own)) = self.preset().map(|preset| preset.build(&Choices::default()))
        {
            self.classes_of_weights = checkpoints::adapt(&mut file, &own.graph);
        }
        Ok(Self { weights: Some(Arc::new(file)), ..self }.with_record(record))
    }

    fn with_onnx_weights(mut self, import: Arc<Import>) -> Result<Self> {
        let record = WeightsRecord::read(import.record(), &import.path)?;
        self.published = import.metadata(METADATA_KEY).and_then(|text| serde_json::from_str(text).ok());
        Ok(Self { onnx_weights: Some(import), ..self }.with_record(record))
    }

    pub fn with_record(mut self, record: Option<WeightsRecord>) -> Self {
        self.own_data = record.as_ref().and_then(WeightsRecord::existing_data);
        self.record = record;
        self.fine_tuning_rate = self.find_fine_tuning_rate();
        self
    }
}
