extends: resnet18
about: ResNet-18 with twice the blocks. The same network without shortcuts trains worse than the 18-layer one.

let: {depths: [3, 4, 6, 3]}
