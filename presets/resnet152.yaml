extends: resnet50
about: The 152-layer winner of ImageNet 2015. It is eight times as deep as VGG-19, and needs fewer multiplications.
differs: The mini form starts with zero-init, without which a network this deep learns too slowly to watch.

let: {depths: [3, 8, 36, 3]}

mini:
  input: [3, 24, 24]
  set: {zero_init: true}
