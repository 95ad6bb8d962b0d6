//! Which input channels reach which outputs, for each kind of convolution. It shows why ShuffleNet shuffles.

pub const CHANNELS: usize = 8;

#[derive(Clone, Copy)]
enum Layer {
    Conv { kernel: usize, groups: usize },
    Shuffle { groups: usize },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wiring {
    pub name: &'static str,
    pub about: &'static str,
    /// For each output, a bit for each input that reaches it.
    pub reach: [u8; CHANNELS],
    pub weights: usize,
}

fn wiring(name: &'static str, about: &'static str, layers: &[Layer]) -> Wiring {
    let mut wiring = Wiring { name, about, reach: std::array::from_fn(|input| 1 << input), weights: 0 };
    for &layer in layers {
        let before = wiring.reach;
        match layer {
            Layer::Conv { kernel, groups } => {
                let size = CHANNELS / groups;
                wiring.reach =
                    std::array::from_fn(|out| before[out / size * size..][..size].iter().fold(0, |all, one| all | one));
                wiring.weights += CHANNELS * size * kernel * kernel;
            }
            Layer::Shuffle { groups } => {
                wiring.reach = std::array::from_fn(|out| before[out % groups * (CHANNELS / groups) + out / groups])
            }
        }
    }
    wiring
}

pub fn wirings(groups: usize) -> Vec<Wiring> {
    let conv = |kernel, groups| Layer::Conv { kernel, groups };
    let grouped = conv(3, groups);
    let depthwise = conv(3, CHANNELS);
    let pointwise = conv(1, 1);
    vec![
        wiring("standard", "Every output filters every input: the most mixing, and the most weights.", &[conv(3, 1)]),
        wiring(
            "grouped",
            "Each output sees only its own group, so the weights are divided by the number of groups.",
            &[grouped],
        ),
        wiring(
            "grouped twice",
            "Stacking does not help: the groups stay separate networks that never meet.",
            &[grouped, grouped],
        ),
        wiring(
            "with a shuffle",
            "A shuffle between the two deals each group's channels out to all, for free.",
            &[grouped, Layer::Shuffle { groups }, grouped],
        ),
        wiring("depthwise", "One group for each channel: it filters in space, and mixes nothing.", &[depthwise]),
        wiring("pointwise", "A 1×1 mixes every channel, and sees no neighbouring pixel.", &[pointwise]),
        wiring(
            "separable",
            "Depthwise, then pointwise: full reach, for a fraction of the weights.",
            &[depthwise, pointwise],
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shuffle_lets_groups_meet() {
        let first_output =
            |groups| wirings(groups).iter().map(|wiring| (wiring.reach[0], wiring.weights)).collect::<Vec<_>>();
        assert_eq!(
            first_output(2),
            [(0xff, 576), (0x0f, 288), (0x0f, 576), (0xff, 576), (0x01, 72), (0xff, 64), (0xff, 136)]
        );
        assert_eq!(wirings(4)[3].reach[..4], [0x0f, 0x0f, 0xf0, 0xf0]);
    }
}
