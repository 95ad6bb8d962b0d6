//! `cnn-tui export`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::options::{ModelOptions, model_argument};
use super::output;
use crate::disk::write_bytes;
use crate::model::{ExportFormat, Use};
use crate::store::StateFolder;
use crate::store::outputs::{self, Kind, Outputs};

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Export {
    model: String,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: from the file's extension]
    #[arg(long, required_unless_present = "output")]
    format: Option<ExportFormat>,
    #[command(flatten)]
    options: ModelOptions,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let format = self.format.or_else(|| ExportFormat::of(self.output.as_deref()?));
        let format = format.context("the file's extension is not .py, .onnx, .yaml or .dot, so give --format")?;
        let spec = self.options.open(&self.model)?;
        let path = self.output.filter(|path| path.as_os_str() != "-");
        if let Some(path) = &path {
            let mut outputs = Outputs::default();
            outputs.spare_model(&spec.model);
            outputs.check(path, Kind::Network(format))?;
        }
        let (bytes, note) = spec.model.export(&spec.model.build(&spec.options, None, Use::Showing)?, format)?;
        if let Some(note) = note {
            output::remark(&note);
        }
        let Some(path) = path else { return output::print(bytes) };
        let state = StateFolder::of_user();
        if let Some(note) =
            outputs::replace(&path, Kind::Network(format), state.as_ref(), || write_bytes(&path, bytes))?
        {
            output::remark(&note);
        }
        Ok(())
    }
}
