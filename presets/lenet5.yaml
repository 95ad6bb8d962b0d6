about: Two rounds of convolution and pooling, then three linear layers. It read handwritten digits, and set the pattern for all that followed.
year: 1998
source: LeCun, Bottou, Bengio and Haffner, Gradient-Based Learning Applied to Document Recognition
differs: The second convolution sees every channel, the pools have no weights, and the output is a plain linear layer.

input: [1, 32, 32]
classes: 10
knobs:
  act: {default: tanh, options: [tanh, relu, sigmoid, relu6, silu, hardswish, hardsigmoid], about: The activation}

layers:
  - conv: {out: 6, kernel: 5}
  - act
  - avg_pool: {kernel: 2}
  - conv: {out: 16, kernel: 5}
  - act
  - avg_pool: {kernel: 2}
  - flatten
  - linear: {out: 120}
  - act
  - linear: {out: 84}
  - act
  - linear: {out: classes}

train: {optimizer: adamw, lr: 0.004, weight_decay: 0.1, steps: 2500, schedule: cosine, warmup: 50}
