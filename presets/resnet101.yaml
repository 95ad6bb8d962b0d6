extends: resnet50
about: ResNet-50 with 23 blocks in its third stage, where a block costs the same as anywhere else but sees far more.
differs: The mini form starts with zero-init, without which a network this deep learns too slowly to watch.

let: {depths: [3, 4, 23, 3]}

mini:
  input: [3, 24, 24]
  set: {zero_init: true}
