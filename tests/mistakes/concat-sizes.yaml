input: [3, 8, 8]
layers:
  - concat: {branches: [[relu], [max_pool: {kernel: 3, stride: 1}]]}
