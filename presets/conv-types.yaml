about: One convolution done four ways. Change mode to see what groups, separation and a bottleneck each save.
year: 2017
source: Grouped as in AlexNet, bottleneck as in GoogLeNet, separable as in MobileNet
differs: Bare convolutions, with no bias, normalisation or activation.

input: [64, 224, 224]
knobs:
  mode: {default: standard, options: [standard, grouped, separable, bottleneck], about: The kind of convolution}
  out: {default: 128, min: 1, step: 16, about: Output channels}
  kernel: {default: 3, min: 1, step: 2, about: Side of the kernel}
  groups: {default: 4, min: 1, about: Groups of the grouped mode}
  mid: {default: 16, min: 1, step: 4, about: Channels inside the bottleneck}
let: {activated: false}

layers:
  - {if: activated, then: [conv_unit: {name: stem, out: 16, stride: 2}]}
  - conv: {name: reduce, out: mid, kernel: 1, bias: false, if: mode == 'bottleneck'}
  - if: mode == 'separable'
    then:
      - conv: {name: depthwise, out: in_channels, kernel: kernel, padding: kernel // 2, groups: in_channels, bias: false}
      - conv: {name: pointwise, out: out, kernel: 1, bias: false}
    else:
      - conv: {name: conv, out: out, kernel: kernel, padding: kernel // 2, groups: groups if mode == 'grouped' else 1, bias: false}
  - {if: activated, then: [batch_norm, relu]}

# Bare convolutions are linear and could learn no shapes, so the mini form puts a stem before them and a ReLU after.
mini:
  input: [3, 16, 16]
  classes: 8
  set: {out: 64, mid: 8}
  let: {activated: true}
  train: {optimizer: adam, lr: 0.02, steps: 1000, schedule: cosine, warmup: 20}
