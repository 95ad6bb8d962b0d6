input: [3, 8, 8]
layers:
  - linear: {out: 10}
