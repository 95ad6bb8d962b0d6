input: [1, 3, 8, 8]
layers: [relu]
