input: [3, 8, 8]
layers:
  - relu
  - cnov: {out: 4, kernel: 3}
