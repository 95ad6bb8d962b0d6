extends: resnet18
about: ResNet-50 with each 3×3 twice as wide but split into 32 groups. For the same cost, many narrow paths beat one wide one.
year: 2016
source: Xie, Girshick, Dollár, Tu and He, Aggregated Residual Transformations for Deep Neural Networks, 32×4d

let: {depths: [3, 4, 6, 3], bottleneck: true, groups: 32, widen: 2, v1_5: true}

mini:
  let: {groups: 4}
  train: {steps: 300}
