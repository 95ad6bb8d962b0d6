extends: resnet50
about: The 152-layer winner of ImageNet 2015. It is eight times as deep as VGG-19, and needs fewer multiplications.

let: {depths: [3, 8, 36, 3]}

mini:
  input: [3, 16, 16]
