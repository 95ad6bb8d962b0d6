about: Every 3×3 is split into a depthwise filter and a pointwise mix, at about a ninth of the cost.
year: 2017
source: Howard and others, MobileNets, table 1
differs: The separable layers use ReLU6, as the released code does.

input: [3, 224, 224]
classes: 1000
knobs:
  width: {default: 1.0, min: 0.05, max: 8, step: 0.25, about: Multiplies every layer's channels}
let: {stem_stride: 2}

layers:
  - conv_unit: {name: stem, out: int(32 * width), stride: stem_stride}
  - table:
      columns: [c, n, s]
      rows:
        - [64, 1, 1]
        - [128, 2, 2]
        - [256, 2, 2]
        - [512, 6, 2]
        - [1024, 2, 2]
      layers:
        - repeat:
            times: n
            layers: [separable: {out: int(c * width), stride: s if i == 0 else 1}]
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 24, 24]
  classes: 8
  set: {width: 0.25}
  let: {stem_stride: 1}
  train: {lr: 0.008, steps: 500}
