about: LeNet's plan made a thousand times larger, with ReLU and dropout. Its ImageNet win began the deep learning era.
year: 2012
source: Krizhevsky, Sutskever and Hinton, ImageNet Classification with Deep Convolutional Neural Networks
differs: The input is 227 pixels, which the paper's 55×55 first map needs. The split across two GPUs is off unless two_gpu is set.

input: [3, 227, 227]
classes: 1000
knobs:
  two_gpu: {default: false, about: "Split three convolutions into two groups, as the paper's two GPUs did"}
let:
  halves: 2 if two_gpu else 1
  shrink: 1
  hidden: 4096
  first: {kernel: 11, stride: 4}

layers:
  - conv: {out: 96 // shrink, kernel: first.kernel, stride: first.stride}
  - relu
  - local_response_norm: {size: 5}
  - max_pool: {kernel: 3, stride: 2}
  - conv: {out: 256 // shrink, kernel: 5, padding: 2, groups: halves}
  - relu
  - local_response_norm: {size: 5}
  - max_pool: {kernel: 3, stride: 2}
  - conv: {out: 384 // shrink, kernel: 3, padding: 1}
  - relu
  - conv: {out: 384 // shrink, kernel: 3, padding: 1, groups: halves}
  - relu
  - conv: {out: 256 // shrink, kernel: 3, padding: 1, groups: halves}
  - relu
  - max_pool: {kernel: 3, stride: 2}
  - flatten
  - dropout: 0.5
  - linear: {out: hidden}
  - relu
  - dropout: 0.5
  - linear: {out: hidden}
  - relu
  - linear: {out: classes}

train: {optimizer: adam, lr: 0.0003, schedule: cosine, warmup: 20}
mini:
  input: [3, 27, 27]
  classes: 8
  let: {shrink: 8, hidden: 128, first: {kernel: 5, stride: 1}}
  train: {lr: 0.003, steps: 800}
