input: [3, 8, 8]
layers:
  - relu: {name: a}
  - tanh: {name: a}
