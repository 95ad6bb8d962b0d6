//! The built-in presets against outside figures.

use cnn_tui::graph::Toggle;
use cnn_tui::model::{Form, LIVE_MACS, Model, Options, Use};
use cnn_tui::preset;

use crate::common::Scratch;

/// The figures come from running torchvision, pytorchcv and plain PyTorch versions of the networks.
#[test]
fn counts_match_outside_implementations() {
    let scratch = Scratch::new();
    let mut checked = Vec::new();
    for row in csv::Reader::from_reader(&include_bytes!("../reference/counts.csv")[..]).deserialize() {
        let (model, params, macs): (String, u64, u64) = row.unwrap();
        let summary = scratch.json(&format!("summary {model}"));
        assert_eq!((summary["params"].as_u64(), summary["macs"].as_u64()), (Some(params), Some(macs)), "{model}");
        checked.push(model);
    }
    assert!(preset::names().iter().all(|name| checked.iter().any(|model| model == name)));
}

#[test]
fn receptive_fields_are_the_published_ones() {
    for (model, field) in [("vgg16", 212), ("mobilenet-v1", 315), ("resnet18", 435), ("resnet50", 483)] {
        let summary = Scratch::new().json(&format!("summary {model}"));
        let last_map = summary["layers"].as_array().unwrap().iter().rfind(|row| row["output"][1].as_u64() > Some(1));
        assert_eq!(last_map.unwrap()["receptive_field"][0], field, "{model}");
    }
}

#[test]
fn every_preset_says_what_it_is_and_can_train_live_under_every_toggle() {
    for name in preset::names() {
        let model = Model::open(name, None).unwrap();
        let about = model.about();
        assert!(about.idea.ends_with('.') && about.year.is_some() && !about.source.is_empty(), "{name}");
        for (toggle, on) in itertools::iproduct!(Toggle::ALL, [false, true]) {
            let options = Options { set: [(toggle.key().to_owned(), on.to_string())].into(), ..Options::default() };
            let network = model.build(&options, None, Use::Training).unwrap();
            assert!(network.graph.total().macs <= LIVE_MACS && network.graph.output().dims().len() == 1, "{name}");
        }
    }
}

#[test]
fn an_exported_preset_is_the_same_network() {
    let scratch = Scratch::new();
    for (name, form) in itertools::iproduct!(preset::names(), [Form::Full, Form::Mini]) {
        let model = Model::open(name, None).unwrap();
        let options = Options {
            pictures: Default::default(),
            form: Some(form),
            set: [("classes".into(), "7".into()), ("bn".into(), "off".into())].into(),
            input: None,
        };
        let network = model.build(&options, None, Use::Showing).unwrap();
        scratch.write("saved.yaml", model.to_yaml(&network.choices).unwrap());
        let saved = Model::open(scratch.path("saved.yaml").to_str().unwrap(), None).unwrap();
        let again = saved.build(&Options::default(), None, Use::Showing).unwrap();
        assert!(again.graph == network.graph && again.recipe == network.recipe, "{name} {form:?}");
    }
}

#[test]
fn toggles_change_the_counts_as_they_do_in_pytorch() {
    let params = |options: &str| Scratch::new().json(&format!("summary {options}"))["params"].as_u64().unwrap();
    assert_eq!(
        ["", "--set residual=false", "--set bn=false"].map(|set| params(&format!("mini-resnet {set}"))),
        [215_216, 214_480, 214_152]
    );
    // Each convolution trades its bias for a scale and a shift.
    assert_eq!(params("lenet5 --set bn=true"), 61_706 + 6 + 16);
    assert_eq!(params("lenet5 --set residual=false --set zero_init=true --set dropout=false"), 61_706);
    assert_eq!(params("cifar-resnet --set shortcut=pad"), 269_722);
}
