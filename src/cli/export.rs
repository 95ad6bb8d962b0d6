//! `cnn-tui export`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::options::{ModelOptions, model_argument};
use super::output;
use crate::disk::write_bytes;
use crate::model::{ExportFormat, Use};
use crate::report::{diagram, figure};
use crate::store::StateFolder;
use crate::store::outputs::{self, Kind, Outputs};

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Export {
    model: String,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: from the file's extension; .svg and .png give a diagram]
    #[arg(long, required_unless_present = "output")]
    format: Option<ExportFormat>,
    /// Draw only this block, named as in the tree
    #[arg(long, value_name = "NAME", conflicts_with = "format")]
    block: Option<String>,
    #[command(flatten)]
    options: ModelOptions,
}

impl Export {
    pub fn run(self) -> Result<()> {
        if let Some(path) = self.output.as_deref().filter(|path| self.format.is_none() && figure::is_png(path).is_ok())
        {
            return self.draw(path);
        }
        ensure!(self.block.is_none(), "--block draws a diagram, so end the file's name with .svg or .png");
        let format = self.format.or_else(|| ExportFormat::of(self.output.as_deref()?));
        let format =
            format.context("the file's extension is not .py, .onnx, .yaml, .dot, .svg or .png, so give --format")?;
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

    fn draw(&self, path: &Path) -> Result<()> {
        let spec = self.options.open(&self.model)?;
        let mut outputs = Outputs::default();
        outputs.spare_model(&spec.model);
        outputs.check(path, Kind::Figure)?;
        let network = spec.model.build(&spec.options, None, Use::Showing)?;
        let svg = diagram::figure(&network.graph, &spec.model.title(&network), self.block.as_deref())?;
        write_bytes(path, figure::encoded(svg, path)?)
    }
}
