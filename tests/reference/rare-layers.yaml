about: Each layer that no built-in preset has, for the comparisons with PyTorch and the trip through ONNX.
input: [3, 10, 12]
classes: 5
layers:
  - conv: {out: 12, kernel: 3, standardise: 0.3}
  - group_norm: 3
  - leaky_relu: 0.1
  - pad: {height: [1, 2], width: 1, mode: reflect}
  - blur_pool: 3
  - layer_norm: {bias: false}
  - mish
  - gate: [concat: [[channel_mean], [channel_max]], conv: {out: 1, kernel: 3, padding: 1}, sigmoid]
  - upsample: {scale: [2, 1]}
  - gelu_tanh
  - upsample: {size: [6, 8], mode: bilinear}
  - layer_scale: {bias: true, shared: true}
  - gate: [adaptive_avg_pool: 1, conv: {out: 12, kernel: 1}, channel_softmax: {size: 2, spacing: 6}]
  - channel_sum: {size: 2, spacing: 6}
  - group_norm: {groups: 2, weight: false}
  - elu: 0.5
  - pad: {width: [2, 1], mode: replicate}
  - upsample: {size: [4, 6], mode: bilinear, align_corners: true}
  - reshape: {shape: [24, 2, 3], axes: [6, 2, 2, 3, 2], order: [0, 2, 4, 1, 3]}
  - channel_mean: 3
  - add: [[], [adaptive_avg_pool: 1, softplus, power: 0.5]]
  - rescale: {scale: -1.5, shift: 1}
  - channel_repeat: {size: 2, spacing: 4}
  - layer_scale
  - gelu
  - clamp: {max: 0.4}
  - adaptive_max_pool: [2, 1]
  - flatten
  - layer_norm
  - linear: classes
