input: [3, 8, 8]
layers:
  - residual:
      branch: [conv: {out: 16, kernel: 3, stride: 2, padding: 1}]
