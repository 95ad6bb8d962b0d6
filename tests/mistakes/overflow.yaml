input: [3, 8, 8]
layers:
  - conv: {out: 2 ** 200, kernel: 1}
