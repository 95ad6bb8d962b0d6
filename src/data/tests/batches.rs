use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn each_epoch_has_every_image_once_and_any_step_can_be_resumed(len in 1usize..40, size in 1usize..90, seed: u64) {
        let mut sampler = Sampler::new(len, seed);
        let batches = (0..50).map(|step| sampler.batch(step, size)).collect_vec();
        for epoch in batches.concat().chunks_exact(len) {
            prop_assert!(epoch.iter().copied().sorted().eq(0..len as u32));
        }
        for step in [49, 0, 17] {
            prop_assert_eq!(batches[step].len(), size);
            prop_assert_eq!(&Sampler::new(len, seed).batch(step as u64, size), &batches[step]);
            prop_assert_eq!(&sampler.batch(step as u64, size), &batches[step]);
        }
    }
}

#[test]
fn the_order_changes_with_the_seed_and_the_epoch() {
    let orders = [(1, 0), (1, 1), (2, 0), (2, u64::MAX)].map(|(seed, step)| Sampler::new(50, seed).batch(step, 50));
    assert!(orders.iter().all_unique() && !orders[0].is_sorted());
    assert!(Sampler::new(0, 1).batch(0, 4).is_empty());
}
