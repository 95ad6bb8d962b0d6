//! The architecture search.

use cnn_tui::train::Session;
use itertools::Itertools;
use rand::{RngExt, SeedableRng};

use crate::common::{Scratch, job, losses, run_to_end};

const SMALL: &str = "--set cells=2 --set nodes=2 --input 1x8x8 --threads 1 --schedule constant";

/// Two dots lie `gap` apart, across or down. Before a global average, only a kernel that reaches both can tell which.
fn found_for(gap: usize, operations: &str) -> String {
    const SIDE: usize = 24;
    let scratch = Scratch::new();
    let skeleton = "input: [1, 24, 24]\nclasses: 2\nknobs: {operations: [none]}\nlayers:\n  - conv: {out: 8, kernel: 1}\n  \
        - nas_cell: {out: 8, genotype: {nodes: 1, operations: operations}}\n  - relu\n  - classifier: classes";
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    let (mut pixels, labels) = (vec![0.0; 256 * SIDE * SIDE], (0..256).map(|index| index % 2).collect::<Vec<u32>>());
    for (image, label) in pixels.chunks_mut(SIDE * SIDE).zip(&labels) {
        let first = random.random_range(6..10) * SIDE + random.random_range(6..10);
        (image[first], image[first + gap * if *label == 0 { 1 } else { SIDE }]) = (1.0, 1.0);
    }
    let path = scratch.write("one-cell.yaml", skeleton).path("one-cell.yaml");
    let set = [("operations", operations), ("steps", "400"), ("batch", "16"), ("lr", "0.02"), ("threads", "1")];
    let run =
        run_to_end(&mut Session::start(job(path.to_str().unwrap(), &set, [1, SIDE, SIDE], pixels, labels)).unwrap());
    assert!(
        run.metrics.validations.is_empty() && run.metrics.final_loss().unwrap() < 0.3,
        "{:?}",
        run.metrics.final_loss()
    );
    // Both edges read the same map, so one is enough: the strongest.
    let (names, weights) = (operations.split(',').collect_vec(), &run.metrics.architectures.last().unwrap().weights);
    let strongest = names[weights.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap() % names.len()];
    assert!(run.genotype().unwrap()[0].nodes[0].edges.iter().any(|(_, kept)| kept == strongest));
    strongest.to_owned()
}

#[test]
fn it_finds_the_one_operation_that_can_solve_a_task() {
    assert_eq!(found_for(6, "none,skip_connect,max_pool_3x3,dil_conv_5x5,avg_pool_3x3,sep_conv_3x3"), "dil_conv_5x5");
    // Taps two pixels apart never meet an odd gap.
    assert_eq!(found_for(1, "none,skip_connect,dil_conv_5x5,sep_conv_3x3,dil_conv_3x3"), "sep_conv_3x3");
}

#[test]
fn what_it_finds_is_a_preset_that_opens_exports_and_trains() {
    let scratch = Scratch::new();
    scratch.write(
        "mine.yaml",
        "extends: nasnet-mini\nknobs: {operations: [skip_connect, sep_conv_3x3], channels: 2}\ntrain: {steps: 2}",
    );
    for skeleton in ["", "mine.yaml"] {
        let searched = scratch.json(&format!("search {skeleton} {SMALL} --steps 6 -o found.yaml"));
        let first_node =
            searched["runs"][0]["genotype"]["normal"]["nodes"][0].to_string().replace('"', "").replace(',', ", ");
        assert!(scratch.read("found.yaml").contains(&first_node), "{first_node}");
        assert_eq!(scratch.json("summary found.yaml")["input"], serde_json::json!([1, 8, 8]));
        assert!(scratch.run("export found.yaml --format pytorch").contains("class NasCell"));
        assert_eq!(losses(&scratch.json("train found.yaml --steps 2"))[0].len(), 2);
    }
    let contest = scratch.run(&format!("search mine.yaml {SMALL} --steps 2 --contest"));
    assert!(
        ["Reduction cell", "genotype=found", "genotype=darts", "genotype=random3"]
            .iter()
            .all(|word| contest.contains(word)),
        "{contest}"
    );
}

#[test]
fn a_search_resumes_as_if_unbroken() {
    let scratch = Scratch::new();
    scratch.run(&format!("search {SMALL} --steps 4 --out out"));
    let (resumed, whole) = (
        scratch.json("search --resume out --steps 9 -o found.yaml"),
        scratch.json(&format!("search {SMALL} --steps 9")),
    );
    assert_eq!((losses(&resumed), &resumed["runs"][0]["genotype"]), (losses(&whole), &whole["runs"][0]["genotype"]));
    assert!(scratch.json("summary found.yaml")["macs"].as_u64() < resumed["runs"][0]["macs"].as_u64());
}
