//! Measures each layer's time by training on noise for a moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::engine::{self, Batch, Images, Pick, Setup};
use crate::graph::Weights;
use crate::model::Network;
use crate::run::{Device, Settings, Timing};

/// Steps are taken for about this long, and three times at least unless that would try the user's patience.
const USUAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_STEPS: usize = 200;

pub fn time_layers(network: &Network, settings: &Settings) -> Result<Timing> {
    ensure!(!matches!(settings.device, Device::Cuda(_)), "layers are timed on the CPU; choose that as the device");
    let graph = &network.graph;
    let setup =
        Setup { device: Device::Cpu, frozen: network.frozen(settings)?, ..Setup::training(graph.clone(), settings) };
    let mut engine = engine::open(&setup)?;
    engine.load(&engine::initial_weights(graph, settings.seed, Weights::new()))?;

    let mut random = Pcg64Mcg::seed_from_u64(settings.seed);
    let len = settings.batch * graph.input().elements().unwrap_or(0);
    let images = Images::Floats(Arc::new((0..len).map(|_| random.random_range(-2.0..2.0)).collect()));
    let picks = (0..settings.batch).map(Pick::plain).collect_vec();
    let batch = Batch { images: &images, picks: &picks, labels: &vec![0; settings.batch], seed: 0 };
    let mut step = || {
        let start = Instant::now();
        let layers = engine.time_layers(&batch)?;
        engine.update(settings, 0.0, 1)?;
        anyhow::Ok((start.elapsed(), layers))
    };

    // The first step also pays for touching its memory.
    step()?;
    let start = Instant::now();
    let mut steps = vec![step()?];
    while steps.len() < MOST_STEPS && start.elapsed() < if steps.len() < 3 { PATIENCE } else { USUAL } {
        steps.push(step()?);
    }
    let of_node = |id: usize| [0, 1].map(|pass| median(steps.iter().map(|(_, layers)| layers[id][pass])));
    let whole = median(steps.iter().map(|(whole, _)| *whole));
    Ok(Timing::new(settings.batch, engine.describe(), whole, (0..graph.nodes.len()).map(of_node)))
}

/// In seconds.
fn median(times: impl Iterator<Item = Duration>) -> f64 {
    let times = times.sorted().collect_vec();
    times[(times.len() - 1) / 2].as_secs_f64()
}
