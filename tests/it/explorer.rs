//! The whole explorer, with real training, under seeded random keys and sizes.

use std::sync::mpsc;

use cnn_tui::app::{Effect, Event, keys};
use cnn_tui::runtime::{Arrangements, Mail, Runtime};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::screens::{ASCII, UNICODE, opened, press, screen};

const TYPED: [&str; 14] = [
    ":open lenet5\r",
    ":open dense-block\r",
    ":open mini-resnet\r",
    ":open shufflenet-v2\r",
    ":set input=2x1x37\r",
    ":set classes=1\r",
    ":set batch=1 steps=3\r",
    ":vary seed=4,5\r",
    ":kernel 1\r",
    ":lab padding=3 dilation=3\r",
    "/网\r",
    "Fconv\r",
    "\x1b",
    "\x1b",
];

#[test]
fn no_keys_or_sizes_make_it_panic_or_hang() {
    let seed = std::env::var("CNN_TUI_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
    let (sender, messages) = mpsc::channel();
    let mut runtime = Runtime::new(Mail::new(move |message| _ = sender.send(message)), Arrangements::default());
    let mut state = opened("mini-resnet");
    // Keys that write files are left out, since they would write them here.
    let is_harmless = |command: &str| !["prompt save", "prompt keep", "prompt export"].contains(&command);
    let named = |name: &'static str| match name {
        "space" => Some(" "),
        "tab" => Some("\t"),
        "enter" => Some("\r"),
        _ => Some(name).filter(|name| name.len() == 1),
    };
    let keys = keys::bindings()
        .flat_map(|binding| binding.keys)
        .filter(|(_, command)| is_harmless(command))
        .filter_map(|(name, _)| named(name));
    let keys = keys.chain(["\t"; 6]).chain(["\x1b"; 6]).chain(["j", "l", "]"].repeat(3)).collect_vec();
    for _ in 0..4000 {
        press(&mut state, if random.random_ratio(1, 12) { &TYPED[..] } else { &keys }.choose(&mut random).unwrap());
        if state.runs.entries().iter().filter(|entry| entry.is_training()).count() > 6 {
            press(&mut state, "\x1b\x1bX");
        }
        runtime.serve(&mut state);
        messages.try_iter().for_each(|message| runtime.deliver(message, &mut state));
        let (columns, rows) =
            *[(80, 24), (160, 48), (40, 12), (random.random_range(0..200), random.random_range(0..60))]
                .choose(&mut random)
                .unwrap();
        let capabilities = *[UNICODE, ASCII].choose(&mut random).unwrap();
        let shown = screen(&state, columns, rows, capabilities);
        assert!(!shown.contains("internal error") && (shown.is_ascii() || !capabilities.is_ascii), "{shown}");
    }
    state.take_effects();
    state.update(Event::Key(crossterm::event::KeyEvent::new(
        crossterm::event::KeyCode::Char('c'),
        crossterm::event::KeyModifiers::CONTROL,
    )));
    assert!(state.take_effects().iter().any(|effect| matches!(effect, Effect::Terminal(_))));
    runtime.finish(&mut state);
}
