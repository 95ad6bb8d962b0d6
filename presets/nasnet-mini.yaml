about: Four small cells whose wiring was found by a search, not drawn by a person. Change genotype to try three published ones.
year: 2017
source: Zoph, Vasudevan, Shlens and Le, Learning Transferable Architectures for Scalable Image Recognition
differs: The skeleton is a small version of the one in DARTS, and reduces at cells 0 and 2.

input: [1, 28, 28]
classes: 10
knobs:
  channels: {default: 4, min: 1, step: 2, about: Width of the first cell; each reduction doubles it}
  cells: {default: 4, min: 1, max: 500, about: Number of cells}
  stem_multiplier: {default: 2, min: 1, about: "Width of the stem, in multiples of channels"}
  genotype:
    default: nasnet
    about: The wiring of the normal and reduction cells
    # A node is [input a, input b, operation a, operation b, combine]. States 0 and 1 are the two cells before.
    options:
      nasnet:
        normal:
          concat: [2, 3, 4, 5, 6]
          nodes:
            - [1, 0, sep_conv_5x5, sep_conv_3x3, add]
            - [0, 0, sep_conv_5x5, sep_conv_3x3, add]
            - [1, 0, avg_pool_3x3, skip_connect, add]
            - [0, 0, avg_pool_3x3, avg_pool_3x3, add]
            - [1, 1, sep_conv_3x3, skip_connect, add]
        reduce:
          concat: [4, 5, 6]
          nodes:
            - [1, 0, sep_conv_5x5, sep_conv_7x7, add]
            - [1, 0, max_pool_3x3, sep_conv_7x7, add]
            - [1, 0, avg_pool_3x3, sep_conv_5x5, add]
            - [3, 2, skip_connect, avg_pool_3x3, add]
            - [2, 1, sep_conv_3x3, max_pool_3x3, add]
      amoebanet:
        normal:
          concat: [4, 5, 6]
          nodes:
            - [0, 1, avg_pool_3x3, max_pool_3x3, add]
            - [0, 2, sep_conv_3x3, sep_conv_5x5, add]
            - [0, 3, sep_conv_3x3, avg_pool_3x3, add]
            - [1, 1, sep_conv_3x3, skip_connect, add]
            - [0, 1, skip_connect, avg_pool_3x3, add]
        reduce:
          concat: [3, 4, 6]
          nodes:
            - [0, 1, avg_pool_3x3, sep_conv_3x3, add]
            - [0, 2, max_pool_3x3, sep_conv_7x7, add]
            - [0, 1, sep_conv_7x7, avg_pool_3x3, add]
            - [0, 1, max_pool_3x3, max_pool_3x3, add]
            - [0, 5, conv_7x1_1x7, sep_conv_3x3, add]
      darts:
        normal:
          concat: [2, 3, 4, 5]
          nodes:
            - [0, 1, sep_conv_3x3, sep_conv_3x3, add]
            - [0, 1, sep_conv_3x3, sep_conv_3x3, add]
            - [1, 0, sep_conv_3x3, skip_connect, add]
            - [0, 2, skip_connect, dil_conv_3x3, add]
        reduce:
          concat: [2, 3, 4, 5]
          nodes:
            - [0, 1, max_pool_3x3, max_pool_3x3, add]
            - [2, 1, skip_connect, max_pool_3x3, add]
            - [0, 2, max_pool_3x3, skip_connect, add]
            - [2, 1, skip_connect, max_pool_3x3, add]
      # Every operation on every edge at once: what `cnn-tui search` trains.
      search:
        train: {optimizer: sgd, lr: 0.1, weight_decay: 0.0003, clip: 5, batch: 32, steps: 900, schedule: cosine}
  nodes: {default: 4, min: 1, max: 12, about: Nodes in each cell of a search}
  operations:
    default: [none, skip_connect, max_pool_3x3, avg_pool_3x3, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3, dil_conv_5x5]
    about: What a search chooses among
let:
  reductions: [0, 2]
  space: {nodes: nodes, operations: operations}

layers:
  - conv_unit: {name: stem, out: stem_multiplier * channels, act: none}
  - repeat:
      name: cells
      times: cells
      let:
        reduces: i in reductions
        doublings: (1 if i >= reductions[0] else 0) + (1 if i >= reductions[1] > reductions[0] else 0)
      layers:
        - nas_cell:
            genotype: space if 'normal' not in genotype else genotype.reduce if reduces else genotype.normal
            out: channels * 2 ** doublings
            reduces: reduces
            after_reduction: i - 1 in reductions
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.01, steps: 300, schedule: cosine, warmup: 20}
