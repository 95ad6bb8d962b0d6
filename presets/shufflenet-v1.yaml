about: Even the 1×1 convolutions are grouped, and a channel shuffle between them lets information cross the groups for free.
year: 2017
source: Zhang, Zhou, Lin and Sun, ShuffleNet, table 1

input: [3, 224, 224]
classes: 1000
knobs:
  groups: {default: 3, options: [1, 2, 3, 4, 8], about: Groups of the 1×1 convolutions; more groups buy more channels}
let:
  base: "{1: 144, 2: 200, 3: 240, 4: 272, 8: 384}[groups]"
  depths: [4, 8, 4]
  small_stem: false

layers:
  - conv_unit: {name: stem, out: 24, stride: 1 if small_stem else 2}
  - max_pool: {kernel: 3, stride: 2, padding: 1, if: not small_stem}
  - table:
      columns: [n]
      rows: depths
      layers:
        - repeat:
            name: stage{row + 2}
            times: n
            layers:
              - shuffle_unit:
                  out: base * 2 ** row
                  groups: groups
                  stride: 2 if i == 0 else 1
                  # The stem is too narrow to split.
                  first_groups: 1 if row == 0 and i == 0 else groups
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.002, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  let: {base: "{1: 40, 2: 48, 3: 60, 4: 64, 8: 96}[groups]", depths: [2, 3, 2], small_stem: true}
  train: {lr: 0.01, steps: 600}
