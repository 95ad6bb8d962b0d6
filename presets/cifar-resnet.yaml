about: The network with which ResNet's authors showed that a deep plain network trains worse than a shallow one, and that shortcuts cure it.
year: 2015
source: He, Zhang, Ren and Sun, Deep Residual Learning for Image Recognition, section 4.2
differs: Shortcuts that change the shape are 1×1 projections; shortcut=pad gives the paper's option A.

input: [3, 32, 32]
classes: 10
knobs:
  n: {default: 3, min: 1, max: 2000, about: "Blocks in each stage, for 6n + 2 layers"}
  widths: {default: [16, 32, 64], min: 1, about: Channels in each stage}
  stem_stride: {default: 1, min: 1, max: 8, about: Stride of the first convolution}
  shortcut: {default: projection, options: [projection, pad], about: How a shortcut changes shape}

layers:
  - conv_unit: {name: stem, out: "widths[0]", stride: stem_stride}
  - table:
      columns: [out]
      rows: widths
      layers:
        - repeat:
            times: n
            layers:
              - basic_block: {out: out, stride: 2 if row > 0 and i == 0 else 1, shortcut: shortcut}
  - classifier: {name: head, out: classes}

train: {optimizer: sgd, lr: 0.05, steps: 200, schedule: cosine, warmup: 10}
