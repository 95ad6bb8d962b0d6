about: Each layer reads every earlier layer's output and appends a few channels of its own. It concatenates where ResNet adds.
year: 2016
source: Huang, Liu, van der Maaten and Weinberger, Densely Connected Convolutional Networks, figure 1

input: [16, 8, 8]
knobs:
  growth: {default: 4, min: 1, about: Channels that each layer adds}
  layers: {default: 3, min: 1, max: 5000, about: Layers in the block}

layers:
  - repeat: {name: layers, times: layers, layers: [dense_layer: {growth: growth}]}

train: {optimizer: adam, lr: 0.02, steps: 2000, schedule: cosine, warmup: 20}
