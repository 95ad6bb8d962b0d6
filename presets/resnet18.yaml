about: Each pair of convolutions learns a correction to add to its input, so that extra depth starts out harmless.
year: 2015
source: He, Zhang, Ren and Sun, Deep Residual Learning for Image Recognition, table 1

input: [3, 224, 224]
classes: 1000
let:
  depths: [2, 2, 2, 2]
  base: 64
  small_stem: false
  bottleneck: false

layers:
  - conv: {out: base, kernel: 3 if small_stem else 7, stride: 2, padding: 1 if small_stem else 3}
  - batch_norm
  - relu: {name: relu}
  - max_pool: {name: maxpool, kernel: 3, stride: 2, padding: 1, if: not small_stem}
  - table:
      columns: [count]
      rows: depths
      let: {width: base * 2 ** row}
      layers:
        - repeat:
            name: layer{row + 1}
            times: count
            let: {stride: 2 if row > 0 and i == 0 else 1}
            layers:
              - if: bottleneck
                then: [bottleneck_block: {out: 4 * width, mid: widen * width, stride: stride, groups: groups, v1_5: v1_5}]
                else: [basic_block: {out: width, stride: stride}]
  - adaptive_avg_pool: {name: avgpool, size: 1}
  - flatten: {name: flatten}
  - linear: {name: fc, out: classes}

train: {optimizer: adamw, lr: 0.001, schedule: cosine, warmup: 20}
mini:
  input: [3, 32, 32]
  classes: 8
  let: {base: 8, small_stem: true}
  train: {lr: 0.005, steps: 500}
