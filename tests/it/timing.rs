//! The time columns. The screens' times are made up, and nothing here depends on how fast the machine is.

use std::sync::Arc;

use cnn_tui::app::{Effect, Event, State};
use cnn_tui::graph::Graph;
use cnn_tui::run::Timing;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use itertools::Itertools;

use crate::common::Scratch;
use crate::screens::{UNICODE, opened, press, screen};

fn asked(state: &mut State) -> Vec<Arc<Graph>> {
    let graph = |effect| if let Effect::Time(network, _) = effect { Some(network.graph) } else { None };
    state.take_effects().into_iter().filter_map(graph).collect()
}

/// A nanosecond for each value of a layer with MACs, and twice that backward.
fn answer(state: &mut State, graph: Arc<Graph>) {
    let forward =
        |node: &cnn_tui::graph::Node| node.op.as_conv().map_or(0.0, |_| node.shape.elements().unwrap() as f64 * 1e-9);
    let times = graph.nodes.iter().map(|node| [forward(node), 2.0 * forward(node)]);
    let timing = Timing::new(64, "cpu".to_owned(), 0.025, times);
    state.update(Event::Timed(graph, Ok(Arc::new(timing))));
}

#[test]
fn times_show_on_request_and_never_for_another_network() {
    let mut state = opened("mobilenet-v2");
    assert!(asked(&mut state).is_empty());
    state.update(Event::Key(KeyEvent::new(KeyCode::Char('t'), KeyModifiers::CONTROL)));
    let [graph] = asked(&mut state).try_into().unwrap();
    assert!(screen(&state, 140, 30, UNICODE).contains("timing…"));
    answer(&mut state, graph.clone());
    insta::assert_snapshot!(screen(&state, 140, 30, UNICODE));

    press(&mut state, "b");
    let [toggled] = asked(&mut state).try_into().unwrap();
    answer(&mut state, graph);
    assert!(screen(&state, 140, 30, UNICODE).contains("timing…"));
    answer(&mut state, toggled);
    assert!(!screen(&state, 140, 30, UNICODE).contains("timing…"));
}

#[test]
fn a_fused_step_is_timed_as_its_main_layer() {
    let scratch = Scratch::new();
    scratch.write("net.yaml", "input: [3, 8, 8]\nlayers: [conv: {out: 8, kernel: 3}, batch_norm, relu, classifier: 2]");
    let summary = scratch.json("summary net.yaml --time --batch 5");
    assert_eq!(summary["timing"]["batch"], 5);
    let layers = summary["layers"].as_array().unwrap();
    let is_timed = |layer: &serde_json::Value| ["forward_us", "backward_us"].map(|key| layer[key].as_f64() > Some(0.0));
    assert_eq!(layers[..3].iter().map(is_timed).collect_vec(), [[true; 2], [true; 2], [false; 2]]);
    assert!(scratch.run("summary net.yaml --time").contains("for a training step at batch 64"));
    assert!(scratch.json("summary net.yaml").get("timing").is_none());
}
