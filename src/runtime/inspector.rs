//! The thread that looks inside networks. It answers only the latest question, so held keys never pile up work.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Mail, files};
use crate::app::{Event, Inquiry};
use crate::data::{self, Fit};
use crate::engine::{self, Pick};
use crate::model::Use;
use crate::progress::Progress;
use crate::run::{DataSource, Planes, Survey};
use crate::schedule::{Holder, guarded};
use crate::store::Checkpoint;
use crate::train::predict::{self, Adjustments};
use crate::train::{DataCache, Subject};

/// Pictures are many bytes to send, so training alone redraws them no faster than this.
const REFRESH: Duration = Duration::from_millis(600);
const LAB_SIDE: usize = 32;

pub struct Question {
    pub inquiry: Box<Inquiry>,
    /// Where the weights of its run will come.
    pub weights: Option<Receiver<Holder>>,
    pub is_refresh: bool,
}

pub fn start(mail: Mail, data: Arc<DataCache>, adjustments: Adjustments) -> Sender<Question> {
    let (sender, questions) = mpsc::channel();
    std::thread::spawn(move || {
        let mut known: Option<(Box<Inquiry>, Subject, Arc<Survey>)> = None;
        while let Some(Question { inquiry, weights, .. }) = latest(&questions) {
            let found = guarded(|| {
                if !known.as_ref().is_some_and(|(old, ..)| old.has_subject_of(&inquiry) && old.step == inquiry.step) {
                    known = None;
                    let holder = weights.and_then(|weights| weights.recv().ok()).unwrap_or(Holder::Nobody);
                    let subject = subject(&inquiry, holder.weights()?, &data, &adjustments)?;
                    let survey = Arc::new(subject.survey()?);
                    known = Some((inquiry.clone(), subject, survey));
                }
                let (_, subject, survey) = known.as_ref().context("there is nothing to look at")?;
                subject.inspect(survey.clone(), &inquiry.layers, inquiry.image).map(Arc::new)
            });
            mail.send(Event::Inspected(inquiry, found));
        }
    });
    sender
}

fn latest(questions: &Receiver<Question>) -> Option<Question> {
    let first = questions.recv().ok()?;
    let sooner = first.is_refresh.then(|| questions.recv_timeout(REFRESH).ok()).flatten();
    questions.try_iter().last().or(sooner).or(Some(first))
}

fn subject(
    inquiry: &Inquiry,
    trained: Option<Arc<Checkpoint>>,
    cache: &DataCache,
    adjustments: &Adjustments,
) -> Result<Subject> {
    let spec = &inquiry.spec;
    let model = &spec.model;
    anyhow::ensure!(trained.is_some() || inquiry.run.is_none(), "this run has no weights to look at yet");
    let labels = inquiry.labels.as_deref().map(files::expanded);
    // Stored weights need no data to look at a photo, and bring their own preprocessing.
    let job = (inquiry.photo.is_none() || trained.is_some() || model.weights_path().is_none())
        .then(|| spec.job(cache, &Progress::default()))
        .transpose()?;
    let network =
        job.as_ref().map_or_else(|| model.build(&spec.options, None, Use::Training), |job| Ok(job.network.clone()))?;
    let graph = network.graph.clone();
    let title = model.title(&network);
    let is_stored = trained.is_none() && model.weights_path().is_some();
    let (weights, mut source) = match trained {
        Some(trained) => {
            // Weights without their checkpoint are the last ones.
            let steps = Some(trained.position.steps).filter(|&steps| steps > 0).unwrap_or(inquiry.step);
            (trained.weights.clone(), format!("{title} after {steps} steps"))
        }
        None => {
            let weights = engine::initial_weights(
                &graph,
                spec.settings_for(&network).seed,
                model.read_weights()?.unwrap_or_default(),
            );
            (weights, format!("{title}, {}", if is_stored { "stored weights" } else { "untrained" }))
        }
    };
    let (classes, preprocessing) = match &job {
        Some(job) if !is_stored => (job.data.classes.clone(), job.preprocessing()),
        _ => (
            predict::class_names(model, &graph, labels.as_deref())?,
            Some(predict::preprocessing(model, &graph, adjustments)?),
        ),
    };
    let (images, chosen) = match (&inquiry.photo, &job) {
        (Some(photo), _) => {
            let preprocessing =
                preprocessing.context("this network was trained on floats, so how to prepare a photo is not known")?;
            (predict::read_pictures(&[files::expanded(photo)], &graph, &preprocessing)?, vec![(Pick::plain(0), None)])
        }
        (None, job) => {
            let data = &job.as_ref().context("there is no data")?.data;
            let split = &data.validation;
            let mut chosen = Subject::choose(&graph, split);
            // Labels that the weights never learned would make every answer look right or wrong by chance.
            if is_stored
                && !classes.starts_with(&data.classes)
                && (model.record.is_some() || spec.settings_for(&network).data == DataSource::Shapes)
            {
                source += &format!(", not trained on {}", data.name);
                for (_, label) in &mut chosen {
                    *label = None;
                }
            }
            (crate::train::images(&split.pixels, preprocessing.as_ref(), graph.input().channels()), chosen)
        }
    };
    Ok(Subject { graph, weights, source, classes, images, chosen })
}

/// A picture for the lab: grey, small, and in whole numbers from 0 to 9.
pub fn lab_picture(path: &Path) -> Result<Planes> {
    let shape = [1, LAB_SIDE, LAB_SIDE];
    let bytes = data::read_image(&files::expanded(path), shape, Fit::CentreCrop(1.0))?;
    Ok(Planes { shape, values: bytes.into_iter().map(|byte| (f32::from(byte) * 9.0 / 255.0).round()).collect() })
}
