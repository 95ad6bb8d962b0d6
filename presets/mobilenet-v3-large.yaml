about: MobileNetV2's block with squeeze-and-excitation and hard-swish, and each block's sizes chosen by a search on a phone.
year: 2019
source: Howard and others, Searching for MobileNetV3, table 1

input: [3, 224, 224]
classes: 1000
let:
  width: 1
  stem_stride: 2
  neck: 1280
  # kernel, expanded width, output width, squeeze-and-excitation, activation, stride
  plan:
    - [3, 16, 16, false, relu, 1]
    - [3, 64, 24, false, relu, 2]
    - [3, 72, 24, false, relu, 1]
    - [5, 72, 40, true, relu, 2]
    - [5, 120, 40, true, relu, 1]
    - [5, 120, 40, true, relu, 1]
    - [3, 240, 80, false, hardswish, 2]
    - [3, 200, 80, false, hardswish, 1]
    - [3, 184, 80, false, hardswish, 1]
    - [3, 184, 80, false, hardswish, 1]
    - [3, 480, 112, true, hardswish, 1]
    - [3, 672, 112, true, hardswish, 1]
    - [5, 672, 160, true, hardswish, 2]
    - [5, 960, 160, true, hardswish, 1]
    - [5, 960, 160, true, hardswish, 1]
  bn_momentum: 0.01

layers:
  - conv_unit: {name: stem, out: make_divisible(16 * width), stride: stem_stride, act: hardswish,
                <<: &norm {eps: 0.001, momentum: bn_momentum}}
  - table:
      name: blocks
      columns: [k, exp, c, se, nl, s]
      rows: plan
      let: {hidden: make_divisible(exp * width)}
      layers:
        - inverted_residual:
            name: "{row}"
            out: make_divisible(c * width)
            hidden: hidden
            kernel: k
            stride: s
            act: nl
            se: make_divisible(hidden // 4) if se else 0
            se_act: relu
            se_squash: hardsigmoid
            <<: *norm
  - conv_unit: {name: features, out: 6 * in_channels, kernel: 1, act: hardswish, <<: *norm}
  - group:
      name: head
      layers: [adaptive_avg_pool, flatten, linear: {out: neck}, hardswish, dropout: 0.2, linear: {out: classes}]

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 24, 24]
  classes: 8
  # A short run needs running statistics that keep up with it.
  let: {width: 0.25, stem_stride: 1, neck: 128, bn_momentum: 0.1}
  train: {lr: 0.01, steps: 500}
