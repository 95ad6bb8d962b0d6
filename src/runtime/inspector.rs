//! The thread that looks inside networks. It answers only the latest question, so held keys never pile up work.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Mail, files};
use crate::app::{Event, Inquiry};
use crate::data::{self, Fit};
use crate::engine::Pick;
use crate::model::{PixelStatistics, Preparation, Use};
use crate::progress::Progress;
use crate::run::{DataSource, Inspection, Planes, Survey};
use crate::schedule::{Holder, guarded};
use crate::store::Checkpoint;
use crate::train::predict;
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

/// What was last looked at, which the next question may be about too.
struct Known {
    inquiry: Box<Inquiry>,
    subject: Subject,
    survey: Arc<Survey>,
}

pub fn start(mail: Mail, data: Arc<DataCache>) -> Sender<Question> {
    let (sender, questions) = mpsc::channel();
    std::thread::spawn(move || {
        let mut known = None;
        let mut next = latest(&questions);
        while let Some(Question { inquiry, weights, .. }) = next {
            let mut found = guarded(|| look(&mut known, &inquiry, weights, &data));
            // The matrix fills in until it is whole, or there is another question.
            next = loop {
                mail.send(Event::Inspected(inquiry.clone(), found.clone()));
                let (Ok(so_far), Some(known)) = (found, &mut known) else { break latest(&questions) };
                if !inquiry.wants_all || so_far.survey.is_complete() {
                    break latest(&questions);
                }
                match questions.try_recv() {
                    Ok(question) => break questions.try_iter().last().or(Some(question)),
                    Err(TryRecvError::Disconnected) => break None,
                    Err(TryRecvError::Empty) => {}
                }
                found = guarded(|| {
                    known.survey = Arc::new(known.subject.survey(&known.survey)?);
                    Ok(Arc::new(Inspection { survey: known.survey.clone(), ..Inspection::clone(&so_far) }))
                });
            };
        }
    });
    sender
}

fn look(
    known: &mut Option<Known>,
    inquiry: &Inquiry,
    weights: Option<Receiver<Holder>>,
    data: &DataCache,
) -> Result<Arc<Inspection>> {
    known.take_if(|known| !known.inquiry.has_subject_of(inquiry) || known.inquiry.step != inquiry.step);
    let known = match known {
        Some(known) => known,
        None => {
            let holder = weights.and_then(|weights| weights.recv().ok()).unwrap_or(Holder::Nobody);
            let subject = subject(inquiry, holder.weights()?, data)?;
            let survey = Arc::new(subject.survey(&Survey::default())?);
            known.insert(Known { inquiry: Box::new(inquiry.clone()), subject, survey })
        }
    };
    known.subject.inspect(known.survey.clone(), &inquiry.layer, inquiry.image, inquiry.class).map(Arc::new)
}

fn latest(questions: &Receiver<Question>) -> Option<Question> {
    let first = questions.recv().ok()?;
    let sooner = first.is_refresh.then(|| questions.recv_timeout(REFRESH).ok()).flatten();
    questions.try_iter().last().or(sooner).or(Some(first))
}

fn subject(inquiry: &Inquiry, trained: Option<Arc<Checkpoint>>, cache: &DataCache) -> Result<Subject> {
    let spec = &inquiry.spec;
    let model = &spec.model;
    ensure!(trained.is_some() || inquiry.run.is_none(), "this run has no weights to look at yet");
    let labels = inquiry.labels.as_deref().map(files::expanded);
    let photo = inquiry.photo.as_deref().map(files::expanded);
    let is_stored = trained.is_none() && model.weights_path().is_some();
    if let Some(photo) = photo.as_deref().filter(|_| is_stored) {
        return stored_weights_on_photo(inquiry, photo, labels.as_deref());
    }

    let job = spec.job(cache, &Progress::default())?;
    let graph = job.network.graph.clone();
    let title = model.title(&job.network);
    let mut preprocessing = job.preparation.preprocessing.clone();
    let (weights, mut source) = match trained {
        Some(trained) => {
            // Weights without their checkpoint are the last ones.
            let steps = Some(trained.position.steps).filter(|&steps| steps > 0).unwrap_or(inquiry.step);
            preprocessing = trained.record.preprocessing.clone().unwrap_or(preprocessing);
            (trained.weights.clone(), format!("{title} after {steps} steps"))
        }
        None if is_stored && !model.is_mostly_random() => {
            (job.first_weights()?, stored_source(&title, &job.preparation))
        }
        None => (job.first_weights()?, format!("{title}, untrained")),
    };
    let has_own_names = is_stored && (labels.is_some() || model.class_names(&graph).is_some());
    let is_unrelated = is_stored && job.settings.data == DataSource::Shapes;
    let classes = if has_own_names || is_unrelated {
        predict::class_names(model, &graph, labels.as_deref())?
    } else {
        job.data.classes.clone()
    };
    let is_mini = job.network.choices.mini;
    if let Some(photo) = photo {
        let images = predict::read_picture(&photo, &graph, &preprocessing)?;
        return Ok(Subject { graph, weights, source, is_mini, classes, images, chosen: vec![(Pick::plain(0), None)] });
    }

    let validation = &job.data.validation;
    let mut chosen = Subject::choose(&graph, validation);
    // Labels that the weights never learned would make every answer look right or wrong by chance.
    let are_numbered =
        job.data.classes.iter().all(|name| name.parse::<usize>().is_ok()) && job.data.classes.len() == classes.len();
    match job.data.places_among(&classes) {
        Some(places) => {
            for (_, label) in &mut chosen {
                *label = label.map(|label| places[label]);
            }
        }
        None if are_numbered && model.record.is_none() => {}
        None => {
            source += &format!(", not trained on {}", job.data.name);
            for (_, label) in &mut chosen {
                *label = None;
            }
        }
    }
    let images = crate::train::images(&validation.pixels, &preprocessing);
    Ok(Subject { graph, weights, source, is_mini, classes, images, chosen })
}

/// Stored weights need no data to look at a photo, and bring their own preprocessing.
fn stored_weights_on_photo(inquiry: &Inquiry, photo: &Path, labels: Option<&Path>) -> Result<Subject> {
    let spec = &inquiry.spec;
    let model = &spec.model;
    let network = model.build(&spec.options, None, Use::Training)?;
    let graph = network.graph.clone();
    let preparation = model.preparation(&network, PixelStatistics::Unknown)?;
    let title = model.title(&network);
    Ok(Subject {
        weights: crate::train::first_weights(model, &graph, spec.settings_for(&network).seed)?,
        source: if model.is_mostly_random() {
            format!("{title}, untrained")
        } else {
            stored_source(&title, &preparation)
        },
        is_mini: network.choices.mini,
        classes: predict::class_names(model, &graph, labels)?,
        images: predict::read_picture(photo, &graph, &preparation.preprocessing)?,
        chosen: vec![(Pick::plain(0), None)],
        graph,
    })
}

fn stored_source(title: &str, preparation: &Preparation) -> String {
    match preparation.assumption().filter(|_| preparation.float_bounds.is_none()) {
        Some(_) => format!("{title}, assuming {}", preparation.preprocessing.scaling()),
        None => format!("{title}, stored weights"),
    }
}

/// A picture for the lab: grey, small, and in whole numbers from 0 to 9.
pub fn lab_picture(path: &Path) -> Result<Planes> {
    let shape = [1, LAB_SIDE, LAB_SIDE];
    let bytes = data::read_image(&files::expanded(path), shape, Fit::CentreCrop(1.0))?;
    Ok(Planes { shape, values: bytes.into_iter().map(|byte| (f32::from(byte) * 9.0 / 255.0).round()).collect() })
}
