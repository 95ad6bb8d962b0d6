about: Designed for measured speed rather than MACs. A channel split replaces the groups, and half of the channels skip each block.
year: 2018
source: Ma, Zhang, Zheng and Sun, ShuffleNet V2, table 5

input: [3, 224, 224]
classes: 1000
knobs:
  width:
    default: 1.0
    about: The size of the network
    options:
      0.5: {base: 48, features: 1024}
      1.0: {base: 116, features: 1024}
      1.5: {base: 176, features: 1024}
      2.0: {base: 244, features: 2048}
let: {depths: [4, 8, 4], features: width.features, small_stem: false}

layers:
  - conv_unit: {name: stem, out: 24, stride: 1 if small_stem else 2}
  - max_pool: {kernel: 3, stride: 2, padding: 1, if: not small_stem}
  - table:
      columns: [n]
      rows: depths
      layers:
        - repeat:
            name: stage{row + 2}
            times: n
            layers: [shuffle_v2_unit: {out: width.base * 2 ** row, stride: 2 if i == 0 else 1}]
  - conv_unit: {name: features, out: features, kernel: 1}
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {width: 0.5}
  let: {depths: [2, 3, 2], features: 128, small_stem: true}
  train: {lr: 0.008, steps: 500}
