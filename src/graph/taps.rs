//! Where a network is measured: once for each weighted layer.

use super::{Graph, NodeId, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tap {
    /// A convolution or linear layer, whose weight gradient is measured.
    pub layer: NodeId,
    /// What the next layer sees of it: its result after any norm, addition and activation.
    pub output: NodeId,
}

impl Graph {
    pub fn taps(&self) -> Vec<Tap> {
        let consumers = self.consumers();
        let tap = |layer: NodeId| {
            let mut output = layer;
            while let &[next] = &consumers[output][..] {
                match self.nodes[next].op {
                    Op::Activation(_) => return Tap { layer, output: next },
                    Op::BatchNorm(_) | Op::SampleNorm(_) | Op::LayerScale(_) | Op::Add | Op::StochasticDepth(_) => {
                        output = next
                    }
                    _ => break,
                }
            }
            Tap { layer, output }
        };
        self.layers().filter(|(_, node)| node.op.is_weighted()).map(|(id, _)| tap(id)).collect()
    }
}
