input: [3, 8, 8]
layers:
  - conv: {out: 4, kernel: 3, out: 8}
