input: [3, 8, 8]
layers:
  - conv: {out: 4, kernel: 11, padding: 1}
