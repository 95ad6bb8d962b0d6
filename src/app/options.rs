//! The rows of the options pop-up: every knob, size and training setting, with its neighbouring values.

use itertools::Itertools;

use super::{State, View};
use crate::report::lab::KERNELS;
use crate::run::Setting;

pub struct OptionRow {
    pub key: String,
    pub value: String,
    pub about: String,
    /// The values that ← and → give.
    pub steps: Option<[String; 2]>,
    pub section: &'static str,
}

const SETTINGS: [(&str, &str); 24] = [
    ("data", "shapes, or the path of a data set"),
    ("steps", "How long to train"),
    ("epochs", "How long to train"),
    ("seconds", "How long to train"),
    ("batch", "Samples in each step"),
    ("optimizer", "Choosing one drops the recipe's decay, schedule, warm-up and clipping"),
    ("lr", "The learning rate"),
    ("momentum", "SGD's momentum, or Adam's first beta"),
    ("weight_decay", "L2 for sgd and adam, decoupled for adamw"),
    ("schedule", "How the rate changes after the warm-up"),
    ("warmup", "Steps over which the rate rises"),
    ("clip", "The largest gradient norm; 0 for no limit"),
    ("flip", "Mirror half of the training images"),
    ("crop", "The largest random shift, in pixels"),
    ("resized_crop", "The least share of the area that a random crop keeps; 0 for no crop"),
    ("balance", "Draw each class equally often"),
    ("freeze", "The parts that keep their weights; H freezes the selected one"),
    ("label_smoothing", "The share of each label that is spread over all classes"),
    ("nesterov", "Nesterov's momentum, for sgd"),
    ("milestones", "Where the step schedule takes a tenth of the rate"),
    ("keep", "Which weights are saved: the last, or the best in validation"),
    ("seed", "Decides the starting weights, the batches and dropout"),
    ("device", "Where to train"),
    ("threads", "Threads for each run"),
];

/// The values on either side of `value` in `ladder`.
pub(super) fn rungs(ladder: impl IntoIterator<Item = f64>, value: f64) -> [f64; 2] {
    let ladder = ladder.into_iter().collect_vec();
    [ladder.iter().rfind(|&&rung| rung < value), ladder.iter().find(|&&rung| rung > value)]
        .map(|rung| rung.copied().unwrap_or(value))
}

/// 1, 2 and 5 times each power of ten in a range.
fn round_numbers(powers: std::ops::RangeInclusive<i32>) -> impl Iterator<Item = f64> {
    powers.flat_map(|power| [1, 2, 5].map(|times| format!("{times}e{power}").parse().unwrap_or(1.0)))
}

fn setting_steps(key: &str, value: &str) -> Option<[String; 2]> {
    let words = Setting::choices(key);
    if !words.is_empty() {
        let index = words.iter().position(|word| value.starts_with(word) && (key == "device" || *word == value))?;
        return Some([words.len() - 1, 1].map(|by| words[(index + by) % words.len()].to_owned()));
    }
    let number: f64 = value.parse().ok().filter(|_| !["data", "milestones"].contains(&key))?;
    let steps = match key {
        "batch" => rungs((0..14).map(|power| f64::from(1 << power)), number),
        "lr" => rungs(round_numbers(-6..=1), number),
        "epochs" => rungs(round_numbers(0..=4), number),
        "label_smoothing" => rungs([0.0, 0.05, 0.1, 0.2], number),
        "resized_crop" => rungs([0.0, 0.08, 0.25, 0.5, 0.75], number),
        "momentum" => rungs([0.0, 0.5, 0.8, 0.9, 0.95, 0.99], number),
        "weight_decay" | "clip" => {
            rungs([0.0].into_iter().chain(round_numbers(if key == "clip" { -1..=1 } else { -5..=-1 })), number)
        }
        "seed" | "crop" | "threads" => [(number - 1.0).max(f64::from(key == "threads")), number + 1.0],
        _ => rungs((key == "warmup").then_some(0.0).into_iter().chain(round_numbers(1..=7)), number),
    };
    Some(steps.map(|step| step.to_string()))
}

impl State {
    /// In the lab, the options are the lab's.
    pub fn option_rows(&self) -> Vec<OptionRow> {
        if self.focus.view == View::Lab { self.lab_rows() } else { self.network_rows() }
    }

    fn lab_rows(&self) -> Vec<OptionRow> {
        let lab = &self.views.lab.lab;
        let index = KERNELS.iter().position(|(name, ..)| *name == lab.name).unwrap_or(0);
        let around = |value: usize| [value.saturating_sub(1), value + 1].map(|value| value.to_string());
        let [stride, _] = lab.window.stride;
        let [[padding, _], _] = lab.window.padding;
        let [dilation, _] = lab.window.dilation;
        let rows = [
            (
                "kernel",
                lab.name.to_owned(),
                "Enter types your own values",
                [KERNELS.len() - 1, 1].map(|by| KERNELS[(index + by) % KERNELS.len()].0.to_owned()),
            ),
            ("stride", stride.to_string(), "How far the window moves at each step", around(stride)),
            ("padding", padding.to_string(), "Rings of zeros around the picture", around(padding)),
            ("dilation", dilation.to_string(), "How far apart the kernel's taps are", around(dilation)),
            ("groups", lab.groups.to_string(), "For the drawing of the channels", ["2", "4"].map(String::from)),
        ];
        rows.map(|(key, value, about, steps)| OptionRow {
            key: key.to_owned(),
            value,
            about: about.to_owned(),
            steps: Some(steps),
            section: "Lab",
        })
        .into()
    }

    pub(super) fn network_rows(&self) -> Vec<OptionRow> {
        let shown = &self.bench.shown;
        let network = &shown.network;
        let model = &shown.spec.model;
        let row = |key: &str, value: String, about: &str, steps| OptionRow {
            key: key.to_owned(),
            value,
            about: about.to_owned(),
            steps,
            section: "Network",
        };
        let knob = |knob: &crate::preset::Knob| {
            let about = [knob.about.clone(), knob.allowed()].into_iter().filter(|part| !part.is_empty()).join(": ");
            row(&knob.name, knob.value(), &about, Some([false, true].map(|up| knob.stepped(up))))
        };
        let mut rows = network.knobs.iter().map(knob).collect_vec();

        let [channels, height, width] = network.graph.input().chw();
        let sides = [4, 8, 12, 16, 24, 28, 32, 48, 64, 96, 128, 160, 192, 224, 256, 300, 384, 512, 768, 1024];
        let sized = |side: f64| format!("{channels}x{side}x{}", (side as usize * width / height).max(1));
        rows.push(row(
            "input",
            format!("{channels}x{height}x{width}"),
            "Channels × height × width",
            Some(rungs(sides.map(f64::from), height as f64).map(sized)),
        ));
        let classes = rungs([2, 4, 8, 10, 20, 50, 100, 200, 1000, 10_000].map(f64::from), network.classes as f64);
        rows.push(row(
            "classes",
            network.classes.to_string(),
            "Scores at the output",
            Some(classes.map(|classes| classes.to_string())),
        ));
        if model.has_mini() {
            let forms = ["auto", "mini", "full"];
            let index = shown.spec.options.form.map_or(0, |form| if form == crate::model::Form::Mini { 1 } else { 2 });
            let steps = [2, 1].map(|by| forms[(index + by) % 3].to_owned());
            rows.push(row(
                "form",
                forms[index].to_owned(),
                "auto shows the full network and trains the mini one",
                Some(steps),
            ));
        }

        let settings = shown.trained.as_ref().map(|trained| trained.settings.each()).unwrap_or_default();
        for (key, about) in SETTINGS {
            if let Some(value) = settings.iter().find(|setting| setting.key() == key).map(Setting::value) {
                let prefix = if model.has_knob(key) { Setting::PREFIX } else { "" };
                let steps = setting_steps(key, &value);
                rows.push(OptionRow { section: "Training", ..row(&format!("{prefix}{key}"), value, about, steps) });
            }
        }
        rows
    }
}
