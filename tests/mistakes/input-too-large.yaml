input: [3, 70000, 8]
layers: [relu]
