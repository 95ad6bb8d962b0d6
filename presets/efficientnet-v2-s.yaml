about: EfficientNet searched again for training speed. Early stages go back to ordinary 3×3 convolutions, which take more MACs and less time.
year: 2021
source: Tan and Le, EfficientNetV2, table 4

input: [3, 384, 384]
classes: 1000
let: {width: 1, depth: 1, stem_stride: 2}

layers:
  - conv_unit: {name: stem, out: make_divisible(24 * width), stride: stem_stride, act: silu, eps: 0.001}
  - table:
      columns: [fused, t, s, c, n]
      rows:
        - [true, 1, 1, 24, ceil(2 * depth)]
        - [true, 4, 2, 48, ceil(4 * depth)]
        - [true, 4, 2, 64, ceil(4 * depth)]
        - [false, 4, 2, 128, ceil(6 * depth)]
        - [false, 6, 1, 160, ceil(9 * depth)]
        - [false, 6, 2, 256, ceil(15 * depth)]
      layers:
        - repeat:
            times: n
            layers:
              - if: fused
                then:
                  - fused_inverted_residual: &block
                      out: make_divisible(c * width)
                      hidden: t * in_channels
                      stride: s if i == 0 else 1
                      act: silu
                      drop: 0.2 * (sum(column.n[:row]) + i) / sum(column.n)
                      eps: 0.001
                else: [inverted_residual: {<<: *block, se: in_channels // 4}]
  - conv_unit: {name: features, out: 5 * in_channels, kernel: 1, act: silu, eps: 0.001}
  - classifier: {name: head, out: classes, drop: 0.2}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  let: {width: 0.25, depth: 0.25, stem_stride: 1}
  train: {lr: 0.008, steps: 500}
