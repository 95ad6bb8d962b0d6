extends: nasnet-mini
knobs:
  genotype:
    default: mine
    options:
      mine:
        normal: &cell {nodes: [[0, 1, sep_conv_4x4, skip_connect, add]]}
        reduce: *cell
