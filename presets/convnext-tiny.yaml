about: A ResNet brought up to date with what transformers taught. Its kernels are large and depthwise, and each block has one layer norm and one GELU.
year: 2022
source: Liu et al., A ConvNet for the 2020s, table 9
differs: The paper's two linear layers in each block are written as 1×1 convolutions, which compute the same. Weights start He-normal, not from a truncated normal.

input: [3, 224, 224]
classes: 1000
knobs:
  width: {default: 96, min: 4, max: 512, step: 8, about: Channels of the first stage}
  depths: {default: [3, 3, 9, 3], min: 1, max: 500, about: Blocks in each stage}
  kernel: {default: 7, min: 1, max: 31, step: 2, about: Side of the depthwise kernels}
  scale: {default: 1e-6, min: 0, max: 1, about: Where each block's layer scale starts}
let: {patch: 4}

layers:
  - group:
      name: stem
      layers:
        - conv: {name: conv, out: width, kernel: patch, stride: patch}
        - layer_norm: {name: norm, eps: 1e-6}
  - table:
      columns: [count]
      rows: depths
      layers:
        - group:
            name: downsample{row}
            if: row > 0
            layers:
              - layer_norm: {name: norm, eps: 1e-6}
              - conv: {name: conv, out: 2 * in_channels, kernel: 2, stride: 2}
        - repeat:
            name: stage{row + 1}
            times: count
            layers:
              - convnext_block:
                  kernel: kernel
                  scale: scale
                  # Later blocks are dropped more often.
                  drop: 0.1 * (sum(depths[:row]) + i) / max(1, sum(depths) - 1)
  - group:
      name: head
      layers:
        - adaptive_avg_pool: {name: pool, size: 1}
        - layer_norm: {name: norm, eps: 1e-6}
        - flatten: {name: flatten}
        - linear: {name: fc, out: classes}

train: {optimizer: adamw, lr: 0.001, weight_decay: 0.05, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {width: 16, depths: [1, 2, 1], kernel: 5, scale: 0.1}
  let: {patch: 2}
  train: {lr: 0.005, steps: 500}
