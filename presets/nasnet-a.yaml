extends: nasnet-mini
about: A cell found by reinforcement learning in about 2,000 GPU-days, stacked twenty times.
differs: The cell sits in the CIFAR-10 network of DARTS, with no side classifier.

input: [3, 32, 32]
knobs: {channels: 36, cells: 20, stem_multiplier: 3}
let:
  reductions: [cells // 3, 2 * cells // 3]

train: {lr: 0.002}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {channels: 4, cells: 5}
  train: {lr: 0.01, steps: 300}
