//! Times each command as a whole process, and each view from a key to its finished frame, on a usual input and on a
//! far larger one: `cargo bench`. The words `commands`, `views`, `diagrams` and `live` choose parts.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use cnn_tui::app::{Effect, Event, State};
use cnn_tui::model::{Model, RunSpec};
use cnn_tui::run::{Header, LayerStatistics, Record, Run, RunEvent, Snapshot, Status};
use cnn_tui::runtime::{Arrangements, Mail, Runtime};
use cnn_tui::schedule::Submission;
use cnn_tui::ui::{self, Capabilities};
use crossterm::event::KeyCode;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

/// A command, with the usual and the larger value of its `{}`.
const COMMANDS: [(&str, [&str; 2]); 16] = [
    ("summary {}", ["resnet50", "nasnet-a"]),
    ("summary cifar-resnet --set n={}", ["50", "500"]),
    ("diff cifar-resnet mini-resnet --set n={}", ["50", "500"]),
    ("export cifar-resnet --set n={} -o net.py", ["50", "500"]),
    ("export cifar-resnet --set n={} -o net.dot", ["50", "500"]),
    ("export cifar-resnet --set n={} -o net.png", ["50", "500"]),
    ("export cifar-resnet --set n={} -o {}.onnx", ["50", "500"]),
    ("summary {}.onnx", ["50", "500"]),
    ("train mini-resnet --set n={} --steps 50 --lr 0.001", ["9", "90"]),
    ("train mini-resnet --set n=1 --steps {} --out {}", ["1000", "10000"]),
    ("runs {} --format csv", ["1000", "10000"]),
    ("train mini-resnet --set n=1 --steps 100 --seeds {}", ["4", "40"]),
    ("train mini-resnet --set n=1 --steps 1 --seeds {} --out seeds-{}", ["100", "1000"]),
    ("runs seeds-{} --format csv", ["100", "1000"]),
    ("lesson lesson-{}.yaml --check", ["100", "1000"]),
    ("search --steps {}", ["10", "100"]),
];

/// A view, and keys to type in it again and again.
const VIEWS: [(&str, &str); 9] = [
    ("network", "1j"),
    ("diagram", "PjlgP"),
    ("network, a knob", "olh\x1b"),
    ("network, an edit", ":find stage2.3.conv1\r>UYU\x1b"),
    ("runs", "2jL"),
    ("diagnose", "3jl"),
    ("lab", "6l"),
    ("compare", "7j"),
    ("catalogue", "8j"),
];

/// Views that need real weights: the usual and the larger model, what sets the view up, and keys to type in it.
const LIVE_VIEWS: [(&str, [&str; 2], &str, &str); 4] = [
    ("inside", ["mini-resnet", "darts"], ":set steps=1 form=full\r:restart\r4", "j."),
    ("data", ["mini-resnet", "darts"], ":set steps=1 form=full\r:restart\r5", "l"),
    ("search", ["nasnet-mini", "darts"], ":set steps=1\rA", "j"),
    ("network, a knob", ["resnet50", "nasnet-a"], "o", "lh"),
];

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn command(line: &str, folder: &Path) -> f64 {
    let mut program = Command::new(env!("CARGO_BIN_EXE_cnn-tui"));
    program
        .args(line.split(' '))
        .current_dir(folder)
        .env("XDG_STATE_HOME", folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut once = || milliseconds(|| assert!(program.status().unwrap().success(), "{line}"));
    let first = once();
    // Short commands are repeated for their best time, unless they claim a folder.
    (0..if first < 300.0 && !line.contains("--out") { 4 } else { 0 }).map(|_| once()).fold(first, f64::min)
}

fn press(state: &mut State, key: char) {
    let code = match key {
        '\r' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        letter => KeyCode::Char(letter),
    };
    state.update(Event::Key(code.into()));
}

/// A ResNet with `n` blocks a stage, and `runs` made-up runs of `steps` steps each.
fn explorer(n: usize, runs: usize, steps: usize) -> State {
    let mut spec = RunSpec::new(Model::open("mini-resnet", None).unwrap());
    spec.assign("n", &n.to_string()).unwrap();
    let mut state = State::new(spec).unwrap();
    let rates: Vec<String> = (1..=runs).map(|run| format!("{run}e-3")).collect();
    format!("+:vary lr={}\r:compare resnet50\r", rates.join(",")).chars().for_each(|key| press(&mut state, key));
    let started = |effect| if let Effect::Start(runs) = effect { runs } else { Vec::new() };
    for Submission { id, run, .. } in state.take_effects().into_iter().flat_map(started) {
        let layers: Vec<String> = (0..6 * n + 2).map(|layer| layer.to_string()).collect();
        let snapshot = |step| {
            let layer = |depth| LayerStatistics { gradient: 1.0 + (depth % 7) as f32, spread: 1.0, dead: 0.0 };
            Record::Snapshot(Snapshot { update: None, step, layers: (0..layers.len()).map(layer).collect() })
        };
        let step = |step: usize| Record::Step {
            loss: 2.0 / (1.0 + step as f32 / 90.0) + (step % 13) as f32 / 50.0,
            accuracy: 0.5,
            seconds: step as f64 / 300.0,
        };
        let records = (0..40).map(|nth| snapshot(nth * steps as u64 / 40)).chain((1..=steps).map(step)).collect();
        let header = Header { layers, classes: 8, ..Header::default() };
        let whole = RunEvent::Whole(Box::new(Run { header, ..run.run() }));
        for event in [whole, RunEvent::Records(records), RunEvent::Status(Status::Finished, None)] {
            state.update(Event::Run(id, event));
        }
    }
    state
}

/// The median time of the slowest of the keys, with whatever `wait` waits for.
fn view(state: &mut State, keys: &str, mut wait: impl FnMut(&mut State)) -> f64 {
    let mut terminal = Terminal::new(TestBackend::new(160, 48)).unwrap();
    let capabilities = Capabilities { is_ascii: false, has_colour: true, has_true_colour: true };
    let mut times = vec![Vec::new(); keys.len()];
    for (_, (nth, key)) in itertools::iproduct!(0..9, keys.chars().enumerate()) {
        times[nth].push(milliseconds(|| {
            press(state, key);
            wait(state);
            terminal.draw(|frame| _ = ui::draw(frame, state, capabilities)).unwrap();
        }));
    }
    times.iter_mut().map(|times| *times.select_nth_unstable_by(4, f64::total_cmp).1).fold(0.0, f64::max)
}

/// The time to the first frame after a key, and to the frame that has its new pictures.
fn live_view(model: &str, setup: &str, keys: &str) -> [f64; 2] {
    let (sender, messages) = std::sync::mpsc::channel();
    let mut runtime = Runtime::new(Mail::new(move |message| _ = sender.send(message)), Arrangements::default());
    let mut state = State::new(RunSpec::new(Model::open(model, None).unwrap())).unwrap();
    let mut settle = |state: &mut State| {
        while runtime.serve(state).is_empty() && (state.is_busy() || state.inspector.is_pending) {
            runtime.deliver(messages.recv().unwrap(), state);
        }
    };
    setup.chars().for_each(|key| press(&mut state, key));
    settle(&mut state);
    let whole = view(&mut state, keys, settle);
    [view(&mut state, keys, |_| {}), whole]
}

fn commands(folder: &Path) {
    for steps in [100, 1000] {
        let step = |step| format!("  - {{do: set n={}, say: 'It has {{net().params}} parameters.'}}\n", step % 9 + 1);
        let lesson = format!("steps:\n{}", (0..steps).map(step).collect::<String>());
        std::fs::write(folder.join(format!("lesson-{steps}.yaml")), lesson).unwrap();
    }
    println!("| Command | Usual | ms | Larger | ms |\n|---|---|---|---|---|");
    for (line, [usual, larger]) in COMMANDS {
        let [short, long] = [usual, larger].map(|value| command(&line.replace("{}", value), folder));
        println!("| `{}` | {usual} | {short:.0} | {larger} | {long:.0} |", line.replace("{}", "X"));
    }
}

fn views() {
    println!("\n| View | Usual | 10,500 layers | 40 runs | A million steps |\n|---|---|---|---|---|");
    let mut states = [explorer(9, 4, 400), explorer(500, 4, 400), explorer(9, 40, 400), explorer(9, 4, 250_000)];
    for (name, keys) in VIEWS {
        let times: Vec<String> = states.iter_mut().map(|state| format!("{:.1}", view(state, keys, |_| {}))).collect();
        println!("| {name} | {} |", times.join(" | "));
    }
}

fn diagrams(folder: &Path) {
    let diagram =
        |model: &str| view(&mut State::new(RunSpec::new(Model::open(model, None).unwrap())).unwrap(), "PjjlgP", |_| {});
    let diagrams = cnn_tui::preset::names().into_iter().map(|name| (diagram(name), name));
    let (slowest, name) = diagrams.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let plain = folder.join("plain.yaml");
    let layers = "conv: {out: 4, kernel: 3, padding: 1}, batch_norm, relu";
    std::fs::write(&plain, format!("input: [3, 8, 8]\nlayers: [repeat: {{times: 3334, layers: [{layers}]}}]")).unwrap();
    println!("\nThe diagram takes {slowest:.1} ms at the most for a preset, which is {name}.");
    println!("For 10,000 layers with no blocks it takes {:.1} ms.", diagram(plain.to_str().unwrap()));
}

fn live_views() {
    println!("\n| View | Usual | Frame | Pictures | Larger | Frame | Pictures |\n|---|---|---|---|---|---|---|");
    for (name, models, setup, keys) in LIVE_VIEWS {
        let cells = models.map(|model| {
            let [frame, whole] = live_view(model, setup, keys);
            format!("{model} | {frame:.1} | {whole:.1}")
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let parts: [(&str, &dyn Fn()); 4] = [
        ("commands", &|| commands(folder.path())),
        ("views", &views),
        ("diagrams", &|| diagrams(folder.path())),
        ("live", &live_views),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, part) in parts {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            part();
        }
    }
}
