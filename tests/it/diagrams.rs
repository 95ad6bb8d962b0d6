//! The diagram, on the screen and as a figure, and charts for a paper.

use cnn_tui::graph::{Item, ROOT};
use cnn_tui::preset::{self, Choices, Preset};
use cnn_tui::report::catalogue;
use cnn_tui::report::diagram::{Detail, Diagram, Extent, Layout, Metrics, Placed};
use itertools::Itertools;

use crate::common::Scratch;
use crate::screens::{ASCII, UNICODE, opened, press, screen};

/// The diagram on the whole of a screen, without the lines around it and the empty ones in it.
fn drawn(model: &str, keys: &str, columns: u16, rows: u16) -> String {
    let mut state = opened(model);
    press(&mut state, &format!("{keys}P"));
    let screen = screen(&state, columns, rows, UNICODE);
    let lines = screen.lines().skip_while(|line| !line.contains("Diagram")).filter(|line| line.starts_with('│'));
    let lines = lines.map(|line| line[3..line.len() - 3].trim_end()).filter(|line| !line.is_empty());
    format!("{model} {keys:?}\n{}\n", lines.format("\n"))
}

#[test]
fn each_family_has_its_own_picture() {
    let families =
        ["lenet5", "vgg16", "googlenet", "resnet152", "densenet121", "efficientnet-b0", "shufflenet-v2", "darts"];
    insta::assert_snapshot!(families.map(|model| drawn(model, "", 80, 24)).join("\n"));
}

#[test]
fn it_follows_the_selection_and_the_toggles() {
    let steps = [
        ("resnet18", "/layer2.0.conv2\r"),
        ("resnet18", "/layer2.0.conv2\rrb"),
        ("densenet121", "/dense3.12.conv1\r"),
        ("darts", "/cells.6\r"),
        ("nasnet-mini", ":set genotype=search\r/cells.1\r"),
    ];
    insta::assert_snapshot!(steps.map(|(model, keys)| drawn(model, keys, 80, 24)).join("\n"));
}

#[test]
fn an_import_is_drawn_as_its_preset_is() {
    let scratch = Scratch::new();
    for model in ["inception-module", "mini-resnet", "dense-block"] {
        scratch.run(&format!("export {model} -o m.onnx"));
        let signs = |model: &str| drawn(model, "", 120, 40).matches(['⊕', '⊞', '┼', '┤']).join("");
        assert_eq!(signs(scratch.path("m.onnx").to_str().unwrap()), signs(model), "{model}");
    }
}

#[test]
fn sections_cover_every_preset_and_no_link_runs_through_a_box() {
    for name in preset::names() {
        let graph = Preset::built_in(name).unwrap().build(&Choices::default()).unwrap().graph;
        let diagram = Diagram::new(&graph);
        for most in [2, 5, 9, 100] {
            let sections = diagram.profile(most, |_| true);
            assert!(sections.len() <= most, "{name}");
            assert!(sections.iter().flat_map(|section| section.nodes.clone()).eq(0..graph.nodes.len()), "{name}");
            assert!((sections.iter().map(|section| section.share.unwrap()).sum::<f64>() - 1.0).abs() < 1e-9, "{name}");
        }
        let blocks = std::iter::successors(Some(Item::Scope(ROOT)), |&item| diagram.next_part(item, true));
        for (item, detail) in blocks.skip(1).cartesian_product([Detail::Full, Detail::Least]) {
            let steps = diagram.wiring(&diagram.subject(item).unwrap(), detail, graph.nodes_of(item).start);
            let inputs: usize = steps.iter().map(|step| step.inputs.len()).sum();
            let metrics = Metrics { gap: 1, track: 1, leading: 1 };
            let layout = Layout::new(steps, metrics, |_| Extent { width: 3, above: 0, below: 0 });
            assert_eq!(layout.links.len(), inputs, "{name} {}", graph.path_of(item));
            assert!(layout.boxes.iter().map(Placed::middle).all_unique(), "{name} {}", graph.path_of(item));
            for link in &layout.links {
                let ends = [link.points[0], link.points[link.points.len() - 1]];
                let others = layout.boxes.iter().map(Placed::middle).filter(|middle| !ends.contains(middle));
                for (middle, (from, to)) in others.cartesian_product(link.points.iter().tuple_windows()) {
                    let spans =
                        |axis: usize| (from[axis].min(to[axis])..=from[axis].max(to[axis])).contains(&middle[axis]);
                    assert!(!(spans(0) && spans(1)), "{name} {}", graph.path_of(item));
                }
            }
        }
    }
}

#[test]
fn the_arrows_walk_any_network_on_any_screen() {
    let scratch = Scratch::new();
    let branch = "[conv: {out: 2, kernel: 3, padding: 1}, relu]";
    let long = [branch.trim_matches(['[', ']']); 300].join(", ");
    scratch.write("wide.yaml", format!("input: [2, 9, 5]\nlayers: [add: {{branches: [{}]}}]", [branch; 32].join(", ")));
    scratch.write("long.yaml", format!("input: [2, 9, 5]\nlayers: [relu, residual: {{branch: [{long}]}}]"));
    scratch.write("bare.yaml", "input: [2, 1, 1]\nlayers: [relu]");
    let own = ["wide", "long", "bare"].map(|name| scratch.path(&format!("{name}.yaml")).display().to_string());
    for model in own.iter().map(String::as_str).chain(["mobilenet-v3-small", "nasnet-mini", "shufflenet-v1"]) {
        let mut state = opened(model);
        for (nth, key) in "PjlljjllllhkGhhkg".chars().enumerate() {
            press(&mut state, &key.to_string());
            let [columns, rows] = [[40, 12], [80, 24], [200, 13], [41, 60]][nth % 4];
            let shown = screen(&state, columns, rows, ASCII);
            assert!(
                shown.contains("Diagram") && !shown.lines().rev().skip(1).join("").contains('?'),
                "{model}\n{shown}"
            );
        }
    }
    assert!(drawn(&own[0], "", 80, 24).contains("… 29 more"));
}

/// The text of a figure, with a bar between its pieces.
fn words(scratch: &Scratch, file: &str) -> String {
    scratch.read(file).lines().filter_map(|line| Some(line.strip_suffix("</text>")?.split_once('>')?.1)).join("|")
}

fn pixels(scratch: &Scratch, file: &str) -> (u32, u32) {
    image::image_dimensions(scratch.path(file)).unwrap()
}

#[test]
fn a_figure_shows_the_network_or_one_block() {
    let scratch = Scratch::new();
    scratch.run("export resnet152 -o net.svg");
    assert!(words(&scratch, "net.svg").contains("×36|layer3|1024×14×14"), "{}", words(&scratch, "net.svg"));
    scratch.run("export resnet152 -o net.png");
    assert_eq!(pixels(&scratch, "net.png"), (1920, 1080));
    scratch.run("export efficientnet-b0 --block stage2.1.se -o se.svg");
    let gate = words(&scratch, "se.svg");
    assert!(gate.contains("global avg pool") && !gate.contains("depthwise"), "{gate}");
    assert!(scratch.refusal("export resnet18 --block layr1.0 -o b.svg").contains("did you mean `layer1.0`?"));
    assert!(scratch.refusal("export resnet18 --block layer1.0 -o b.py").contains(".svg or .png"));
}

#[test]
fn a_chart_takes_a_papers_size_title_and_limits() {
    let scratch = Scratch::new();
    let table = scratch.run("train mini-resnet --set n=1 --steps 20 --seeds 3 --out runs --format markdown");
    let runs = scratch.json("runs runs");
    let scores = runs["runs"].as_array().unwrap().iter().map(|run| 100.0 * run["val_accuracy"].as_f64().unwrap());
    let mean = scores.clone().sum::<f64>() / 3.0;
    let deviation = (scores.map(|score| (score - mean).powi(2)).sum::<f64>() / 2.0).sqrt();
    assert!(table.contains(&format!("{mean:.1}% ± {deviation:.1}")), "{table}");

    scratch.run("runs runs --figure a.svg --size 85x60mm --title 'Depth & <width>' --xlim 10,15 --ylim 1,3");
    let text = words(&scratch, "a.svg");
    assert!(scratch.read("a.svg").contains(r#"width="85mm" height="60mm""#));
    assert!(text.starts_with("Depth &amp; &lt;width&gt;|") && text.contains("|3|10|11|12|13|14|15|step"), "{text}");
    assert!(text.contains("mean of 3 seeds"), "{text}");
    for (size, expected) in [("800x500", (800, 500)), ("3x2in", (900, 600))] {
        scratch.run(&format!("runs runs --figure a.png --size {size}"));
        assert_eq!(pixels(&scratch, "a.png"), expected);
    }
    assert!(scratch.refusal("runs runs --figure a.png --log --ylim 0,1").contains("above 0"));
    assert!(!scratch.output("runs runs --title x").status.success());
}

#[test]
fn the_diagnose_charts_have_a_point_for_each_block() {
    let scratch = Scratch::new();
    scratch.run("train mini-resnet --set n=4 --steps 0 --figure g.svg --chart gradient");
    let svg = scratch.read("g.svg");
    let most = svg.lines().filter(|line| line.starts_with("<polyline")).map(|line| line.matches(',').count()).max();
    assert_eq!(most, Some(1 + 3 * 4), "the stem and each block");
}

#[test]
fn the_catalogue_names_every_dot_and_each_accuracy_has_its_source() {
    for ([columns, rows], keys) in [[80, 24], [120, 40], [160, 48]].into_iter().cartesian_product(["", "y", "yt"]) {
        let mut state = opened("resnet18");
        press(&mut state, &format!("8\t{keys}"));
        let shown = screen(&state, columns, rows, UNICODE);
        let chart = shown.lines().skip(3).filter_map(|line| line.rsplit(['│', '┤']).nth(1)).join("\n");
        for curve in state.plot(state.focus.pane, 0).curves {
            assert!(chart.contains(&curve.tag), "{}\n{shown}", curve.tag);
        }
    }
    let resnet18 = catalogue::entries().iter().find(|entry| entry.name == "resnet18").unwrap().published.unwrap();
    assert_eq!((resnet18.top1, resnet18.data), (69.758, "ImageNet"));
    assert!(Scratch::new().run("list").contains("69.8%  ImageNet  torchvision"));
}

#[test]
fn compare_opens_on_a_pair_that_differs() {
    let pairs = [
        ("resnet50", "7", "A resnet34"),
        ("resnet50", "r7", "A resnet50 as opened"),
        ("inception-module", "7", "reduce=false"),
    ];
    for (model, keys, first) in pairs {
        let mut state = opened(model);
        press(&mut state, keys);
        let shown = screen(&state, 120, 40, UNICODE);
        assert!(shown.contains(first) && shown.contains("8 catalogue  9 search"), "{shown}");
    }
}
