input: [3, 8, 8]
knobs: {width: 8}
layers:
  - conv: {out: 2 * widht, kernel: 3}
