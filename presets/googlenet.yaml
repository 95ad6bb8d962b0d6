about: Nine Inception modules and a global average in place of large linear layers. It beat VGG with a twentieth of the parameters.
year: 2014
source: Szegedy and others, Going Deeper with Convolutions, table 1
differs: The two side classifiers, used only in training, are left out.

input: [3, 224, 224]
classes: 1000
knobs:
  reduce: {default: true, about: Narrow with a 1×1 before each large kernel and after the pool}
let: {shrink: 1, small_stem: false}

layers:
  - group:
      name: stem
      layers:
        - conv: {out: 64 // shrink, kernel: 3 if small_stem else 7, stride: 1 if small_stem else 2, padding: 1 if small_stem else 3}
        - relu
        - max_pool: &halve {kernel: 3, stride: 2, ceil_mode: true}
          if: not small_stem
        - local_response_norm: {size: 5}
        - conv: {out: 64 // shrink, kernel: 1}
        - relu
        - conv: {out: 192 // shrink, kernel: 3, padding: 1}
        - relu
        - local_response_norm: {size: 5}
  - table:
      columns: [id, pooled, c1, c3r, c3, c5r, c5, pool_proj]
      rows:
        - ["'3a'", true, 64, 96, 128, 16, 32, 32]
        - ["'3b'", false, 128, 128, 192, 32, 96, 64]
        - ["'4a'", true, 192, 96, 208, 16, 48, 64]
        - ["'4b'", false, 160, 112, 224, 24, 64, 64]
        - ["'4c'", false, 128, 128, 256, 24, 64, 64]
        - ["'4d'", false, 112, 144, 288, 32, 64, 64]
        - ["'4e'", false, 256, 160, 320, 32, 128, 128]
        - ["'5a'", true, 256, 160, 320, 32, 128, 128]
        - ["'5b'", false, 384, 192, 384, 48, 128, 128]
      layers:
        - max_pool: *halve
          if: pooled
        - inception:
            name: inception{id}
            c1: c1 // shrink
            c3r: c3r // shrink
            c3: c3 // shrink
            c5r: c5r // shrink
            c5: c5 // shrink
            pool_proj: pool_proj // shrink
            reduce: reduce
  - classifier: {name: head, out: classes, drop: 0.4}

train: {optimizer: adam, lr: 0.0003, schedule: cosine, warmup: 20}
mini:
  input: [3, 16, 16]
  classes: 8
  let: {shrink: 8, small_stem: true}
  train: {lr: 0.002, steps: 700}
