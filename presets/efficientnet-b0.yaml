about: A searched mobile network, and a rule for growing it. Raising width, depth and input size together gives B1 to B7.
year: 2019
source: Tan and Le, EfficientNet, table 1

input: [3, 224, 224]
classes: 1000
knobs:
  width: {default: 1.0, min: 0.05, max: 8, about: Multiplies every layer's channels}
  depth: {default: 1.0, min: 0.05, max: 50, about: Multiplies each stage's blocks}
let: {stem_stride: 2}

layers:
  - conv_unit: {name: stem, out: make_divisible(32 * width), stride: stem_stride, act: silu}
  - table:
      columns: [t, k, s, c, n]
      rows:
        - [1, 3, 1, 16, ceil(1 * depth)]
        - [6, 3, 2, 24, ceil(2 * depth)]
        - [6, 5, 2, 40, ceil(2 * depth)]
        - [6, 3, 2, 80, ceil(3 * depth)]
        - [6, 5, 1, 112, ceil(3 * depth)]
        - [6, 5, 2, 192, ceil(4 * depth)]
        - [6, 3, 1, 320, ceil(1 * depth)]
      layers:
        - repeat:
            times: n
            layers:
              - inverted_residual:
                  out: make_divisible(c * width)
                  hidden: t * in_channels
                  kernel: k
                  stride: s if i == 0 else 1
                  act: silu
                  se: max(1, in_channels // 4)
                  # Later blocks are dropped more often.
                  drop: 0.2 * (sum(column.n[:row]) + i) / sum(column.n)
  - conv_unit: {name: features, out: 4 * in_channels, kernel: 1, act: silu}
  - classifier: {name: head, out: classes, drop: 0.2}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {width: 0.25, depth: 0.5}
  let: {stem_stride: 1}
  train: {lr: 0.01, steps: 500}
