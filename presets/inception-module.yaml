about: One Inception module, GoogLeNet's 3a. Turn reduce off to see what its 1×1 convolutions save.
year: 2014
source: Szegedy and others, Going Deeper with Convolutions, figure 2

input: [192, 28, 28]
knobs:
  reduce: {default: true, about: Narrow with a 1×1 before each large kernel and after the pool}
  c1: {default: 64, min: 1, step: 8, about: Channels of the 1×1 branch}
  c3r: {default: 96, min: 1, step: 8, about: Channels before the 3×3}
  c3: {default: 128, min: 1, step: 8, about: Channels of the 3×3 branch}
  c5r: {default: 16, min: 1, step: 8, about: Channels before the 5×5}
  c5: {default: 32, min: 1, step: 8, about: Channels of the 5×5 branch}
  pool_proj: {default: 32, min: 1, step: 8, about: Channels after the pool}

layers:
  - inception: {name: inception, c1: c1, c3r: c3r, c3: c3, c5r: c5r, c5: c5, pool_proj: pool_proj, reduce: reduce}

train: {optimizer: adam, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  set: {c1: 8, c3r: 8, c3: 16, c5r: 8, c5: 48, pool_proj: 8}
  train: {lr: 0.02, steps: 1000}
