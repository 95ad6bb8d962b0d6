about: Four dense blocks, with transitions that halve the channels and the map. Reusing features keeps the layers narrow.
year: 2016
source: Huang, Liu, van der Maaten and Weinberger, Densely Connected Convolutional Networks, table 1

input: [3, 224, 224]
classes: 1000
let: {growth: 32, depths: [6, 12, 24, 16], small_stem: false}

blocks:
  transition:
    about: Halves the channels that a dense block has piled up, and the map.
    layers: [batch_norm, relu, conv: {out: in_channels // 2, kernel: 1, bias: false}, avg_pool: {kernel: 2}]

layers:
  - conv_unit: {name: stem, out: 2 * growth, kernel: 3 if small_stem else 7, stride: 1 if small_stem else 2}
  - max_pool: {kernel: 3, stride: 2, padding: 1, if: not small_stem}
  - table:
      columns: [n]
      rows: depths
      layers:
        - transition: {if: row > 0}
        - repeat: {name: "dense{row + 1}", times: n, layers: [dense_layer: {growth: growth, bottleneck: 4}]}
  - batch_norm
  - relu
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.001, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  let: {growth: 8, depths: [2, 4, 6, 4], small_stem: true}
  train: {lr: 0.006, steps: 400}
