extends: resnet50
about: ResNet-50 with 23 blocks in its third stage, where a block costs the same as anywhere else but sees far more.

let: {depths: [3, 4, 23, 3]}

mini:
  input: [3, 24, 24]
