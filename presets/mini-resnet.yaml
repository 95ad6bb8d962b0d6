extends: cifar-resnet
about: A 56-layer ResNet narrow enough to train in seconds, so that you can watch what shortcuts, batch norm and zero-init do.
differs: Half the width and a quarter of the map's side, with projection shortcuts.

input: [3, 16, 16]
classes: 8
knobs: {n: 9, widths: [8, 16, 32], stem_stride: 2}

train: {optimizer: sgd, lr: 0.02, steps: 400, schedule: constant, warmup: 0}
