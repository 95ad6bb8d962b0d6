//! Snapshots of the screens. The runs' numbers are made up, so that they are the same on every processor.

use cnn_tui::app::{Action, Direction, Effect, Event, Lesson, State};
use cnn_tui::model::{Model, RunSpec};
use cnn_tui::run::{Architecture, Header, LayerStatistics, Record, Run, RunEvent, Snapshot, Status, Validation};
use cnn_tui::schedule::Submission;
use cnn_tui::ui::{self, Capabilities};
use crossterm::event::KeyCode;
use itertools::Itertools;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use unicode_width::UnicodeWidthStr;

use crate::common::Scratch;

pub const UNICODE: Capabilities = Capabilities { is_ascii: false, has_colour: true, has_true_colour: false };
pub const ASCII: Capabilities = Capabilities { is_ascii: true, has_colour: false, has_true_colour: false };

pub fn opened(model: &str) -> State {
    let mut state = State::new(RunSpec::new(Model::open(model, None).unwrap())).unwrap();
    state.follow_change();
    state
}

pub fn press(state: &mut State, keys: &str) {
    let code = |key| match key {
        '\t' => KeyCode::Tab,
        '\r' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        letter => KeyCode::Char(letter),
    };
    keys.chars().for_each(|key| state.update(Event::Key(code(key).into())));
}

pub fn screen(state: &State, columns: u16, rows: u16, capabilities: Capabilities) -> String {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| _ = ui::draw(frame, state, capabilities)).unwrap();
    let line = |cells: &[ratatui::buffer::Cell]| {
        let mut line = String::new();
        // A wide character covers the cell after it.
        cells.iter().enumerate().for_each(|(x, cell)| line += if line.width() <= x { cell.symbol() } else { "" });
        line.trim_end().to_owned()
    };
    terminal.backend().buffer().content.chunks(usize::from(columns.max(1))).map(line).join("\n")
}

/// Answers each run that has been asked for with a smooth curve; one without batch norm or zero-init blows up.
fn pretend(state: &mut State, seconds_each_step: f64) {
    let started = |effect| if let Effect::Start(runs) = effect { runs } else { Vec::new() };
    for Submission { id, run, .. } in state.take_effects().into_iter().flat_map(started) {
        let network = run.network.clone();
        let [residual, norm, zero, _] = network.toggles.map(|toggle| toggle.on);
        let graph = &network.graph;
        let pace = if residual { 90.0 } else { 900.0 } * if zero { 1.6 } else { 1.0 };
        let layers = graph.taps().iter().map(|tap| graph.nodes[tap.layer].path.clone()).collect_vec();
        let growth = |depth: usize, is_there: bool| if is_there { 1.125_f32.powi(depth as i32) } else { 1.0 };
        let layer = |depth| LayerStatistics {
            gradient: 0.3 * growth(layers.len() - depth, !residual),
            spread: 0.7 * growth(depth, !norm && !zero),
            dead: 0.0,
        };
        let mut records =
            vec![Record::Snapshot(Snapshot { update: None, step: 0, layers: (0..layers.len()).map(layer).collect() })];
        let losses = if norm || zero {
            (0..400).map(|step| 0.2 + 1.9 / (1.0 + step as f32 / pace).powi(2)).collect()
        } else {
            vec![90.0, f32::NAN]
        };
        records.extend((1..).zip(&losses).map(|(step, &loss)| Record::Step {
            loss,
            accuracy: 1.0 - loss / 2.4,
            seconds: f64::from(step) * seconds_each_step,
        }));
        let loss = losses[losses.len() - 1];
        let accuracy = 0.97 - losses[losses.len() - 1] / 2.4;
        records.push(Record::Validation(Validation {
            rare_taken_for_commonest: None,
            step: losses.len() as u64,
            loss,
            accuracy,
            train_accuracy: accuracy,
        }));
        let weights = network
            .space
            .iter()
            .flat_map(|space| 0..space.weights_len())
            .map(|index| 0.08 + (index * 37 % 11) as f32 / 110.0)
            .collect_vec();
        records.extend(network.space.as_ref().map(|_| Record::Architecture(Architecture { step: 400, loss, weights })));
        let params = graph.total().params;
        let macs = graph.total().macs;
        let search = network.space.map(|space| (space.nodes, space.operations));
        let device = "cpu".into();
        let header = Header {
            chance_loss: None,
            params,
            macs,
            classes: 8,
            device,
            val_images: None,
            epoch_steps: None,
            is_pretrained: false,
            layers,
            has_batch_norm: norm,
            search,
        };
        let whole = RunEvent::Whole(Box::new(Run { header, ..run.run() }));
        for event in [whole, RunEvent::Records(records), RunEvent::Status(Status::Finished, None)] {
            state.update(Event::Run(id, event));
        }
    }
}

fn toured() -> State {
    let mut state = opened("mini-resnet");
    press(&mut state, "rrbz");
    pretend(&mut state, 0.004);
    state
}

fn after(mut state: State, steps: &[&str]) -> String {
    let mut shot = |keys: &&str| {
        press(&mut state, keys);
        pretend(&mut state, 0.004);
        format!("after {keys:?}\n{}\n", screen(&state, 80, 24, UNICODE))
    };
    steps.iter().map(&mut shot).join("\n")
}

#[test]
fn the_first_screens() {
    insta::assert_snapshot!(after(opened("mini-resnet"), &["", "rrbz", "jjjjjji"]));
    insta::assert_snapshot!("large", screen(&toured(), 160, 48, UNICODE));
    insta::assert_snapshot!("ascii", screen(&toured(), 80, 24, ASCII));
}

#[test]
fn the_bench() {
    insta::assert_snapshot!(after(toured(), &["2", "\tlll+L", "\x1b\t", "3", "\t\t\t"]));
}

#[test]
fn large_networks() {
    let steps =
        ["", "/stage3.0.depthwise.conv\ri", "\x1b\tmsuuf", "\x1b=resnet18\r", "8jj", "\t", "1:open googlenet\rf", " f"];
    insta::assert_snapshot!(after(opened("mobilenet-v2"), &steps));
}

#[test]
fn pop_ups_and_messages() {
    insta::assert_snapshot!(after(
        opened("lenet5"),
        &["?", "\x1bpshuf", "\x1bol", "\x1bc", "\x1bT", "\x1br", ":se", "t\t input=1x4x4\r"]
    ));
}

#[test]
fn the_lab_and_the_search() {
    insta::assert_snapshot!(after(
        opened("darts"),
        &["6lljj", ":lab padding=1 stride=2\r\r", "\tlll", "9", "A", "\t\t"]
    ));
}

#[test]
fn chinese_names_line_up() {
    let scratch = Scratch::new();
    scratch.write("小网络.yaml", "about: 一个很小的网络，用来看看中文能不能对齐。\ninput: [3, 800, 800]\nlayers: [group: {name: 主干部分, layers: [conv: {name: 一个名字特别特别特别长的卷积层, out: 4, kernel: 3}, relu: {name: \"\\e[2J\"}]}]");
    let screen = screen(&opened(scratch.path("小网络.yaml").to_str().unwrap()), 80, 24, UNICODE);
    assert!(screen.lines().skip(2).take(20).all(|line| line.width() == 80), "{screen}");
    insta::assert_snapshot!(screen);
}

#[test]
fn going_back_to_earlier_settings_reuses_their_run() {
    let mut state = toured();
    press(&mut state, "0rr:set n=9\r");
    assert!(!state.take_effects().iter().any(|effect| matches!(effect, Effect::Start { .. })));
    press(&mut state, "a");
    let labels = state.runs.rows().iter().map(|row| row.label.clone()).collect_vec();
    assert_eq!(
        labels,
        ["baseline", "residual off", "BN off", "BN off, zero-init on", "zero-init on", "residual off, BN off"]
    );
}

#[test]
fn quitting_asks_only_when_a_minute_would_be_lost() {
    for (seconds_each_step, asks) in [(0.14, false), (0.16, true)] {
        let mut state = opened("mini-resnet");
        pretend(&mut state, seconds_each_step);
        press(&mut state, "q");
        assert_eq!(
            (screen(&state, 80, 24, UNICODE).contains("has not been saved"), state.take_effects().is_empty()),
            (asks, asks)
        );
    }
}

#[test]
fn a_learner_can_try_a_step_unaided_or_wander_off_and_come_back() {
    let mut state = opened("lenet5");
    state.begin_lesson(Lesson::named("convolution").unwrap().clone().into(), 0);
    insta::assert_snapshot!(after(state, &["", "lljj", "]8", "\\", "]]]]:kernel blur\r"]));
}

#[test]
fn every_lesson_and_hint_fits_the_small_screen() {
    for lesson in Lesson::built_in() {
        let mut state = opened("lenet5");
        state.begin_lesson(lesson.clone().into(), 0);
        while let Some(course) = &state.course {
            let paragraphs = [&course.text, if course.is_revealed { &course.answer } else { &course.question }];
            let lines: usize = paragraphs.iter().map(|text| textwrap::wrap(text, 76).len()).sum();
            assert!(lines <= 6, "{} step {} takes {lines} lines", lesson.name, course.step + 1);
            state.perform(Action::Step { direction: Direction::Next });
            pretend(&mut state, 0.004);
        }
    }
    let mut state = opened("mini-resnet");
    for key in "rrbz0 2\t3\t\t\t4\t\t5\t\t6\t789A1".chars() {
        press(&mut state, &key.to_string());
        assert!(state.hint().replace('`', "").width() <= 78, "{}", state.hint());
    }
}
