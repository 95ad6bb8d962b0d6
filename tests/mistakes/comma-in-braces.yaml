input: [3, 8, 8]
layers:
  - conv: {out: max(4, 8), kernel: 3}
