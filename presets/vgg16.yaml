about: Nothing but 3×3 convolutions and 2×2 pools, with the width doubling as the map halves. Depth comes from stacking small kernels.
year: 2014
source: Simonyan and Zisserman, Very Deep Convolutional Networks for Large-Scale Image Recognition, configuration D

input: [3, 224, 224]
classes: 1000
let:
  convs: [2, 2, 3, 3, 3]
  shrink: 1
  hidden: 4096

layers:
  - table:
      columns: [out]
      rows: [64, 128, 256, 512, 512]
      layers:
        - group:
            name: stage{row + 1}
            layers:
              - repeat:
                  name: ""
                  times: convs[row]
                  layers: [conv: {out: out // shrink, kernel: 3, padding: 1}, relu]
              - max_pool: {kernel: 2}
  - group:
      name: head
      layers:
        - flatten
        - repeat: {name: "", times: 2, layers: [linear: {out: hidden}, relu, dropout: 0.5]}
        - linear: {out: classes}

train: {optimizer: adam, lr: 0.0001, schedule: cosine, warmup: 20}
mini:
  input: [3, 32, 32]
  classes: 8
  let: {shrink: 8, hidden: 128}
  train: {lr: 0.0015, steps: 600}
