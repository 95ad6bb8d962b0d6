extends: resnet18
about: Bottleneck blocks do their 3×3 work at a quarter of the width, which buys 50 layers for about the cost of 34.

knobs:
  v1_5: {default: false, published: true, about: "Put the stride on the 3×3, as torchvision does"}
let: {depths: [3, 4, 6, 3], bottleneck: true, groups: 1, widen: 1}

mini:
  train: {steps: 400}
