input: [3, 8, 8]
layers:
  - conv: {out: in_channels / 2, kernel: 1}
