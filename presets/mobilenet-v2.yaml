about: Inverted residuals keep the signal narrow between blocks and widen it only for the cheap depthwise step.
year: 2018
source: Sandler, Howard, Zhu, Zhmoginov and Chen, MobileNetV2, table 2
differs: Widths are rounded to multiples of 8, as in torchvision.

input: [3, 224, 224]
classes: 1000
knobs:
  width: {default: 1.0, min: 0.05, max: 8, step: 0.25, about: Multiplies every layer's channels}
let: {stem_stride: 2, features: 1280}

layers:
  - conv_unit: {name: stem, out: make_divisible(32 * width), stride: stem_stride, act: relu6}
  - table:
      columns: [t, c, n, s]
      rows:
        - [1, 16, 1, 1]
        - [6, 24, 2, 2]
        - [6, 32, 3, 2]
        - [6, 64, 4, 2]
        - [6, 96, 3, 1]
        - [6, 160, 3, 2]
        - [6, 320, 1, 1]
      layers:
        - repeat:
            times: n
            layers:
              - inverted_residual: {out: make_divisible(c * width), hidden: t * in_channels, stride: s if i == 0 else 1}
  - conv_unit: {name: features, out: "make_divisible(features * max(1, width))", kernel: 1, act: relu6}
  - classifier: {name: head, out: classes, drop: 0.2}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {width: 0.25}
  let: {stem_stride: 1, features: 128}
  train: {lr: 0.01, steps: 500}
