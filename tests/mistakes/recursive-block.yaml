input: [3, 8, 8]
blocks:
  a: [relu, b]
  b: [a]
layers: [a]
