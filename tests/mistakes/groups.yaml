input: [3, 8, 8]
layers:
  - conv: {out: 8, kernel: 3, groups: 4}
