//! `cnn-tui export`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::options::{ModelOptions, model_argument};
use super::output;
use crate::model::{ExportFormat, Use};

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
        let order = self.options.open(&self.model)?;
        let (bytes, note) = order.model.export(&order.model.build(&order.options, None, Use::Showing)?, format)?;
        note.iter().for_each(|note| output::note(&format!("note: {}", crate::text::plain(note))));
        match self.output.filter(|path| path.as_os_str() != "-") {
            Some(path) => crate::formats::write_file(&path, |out| Ok(out.write_all(&bytes)?)),
            None => output::print(bytes),
        }
    }
}
