input: [3, 8, 8]
layers:
  - repeat: {times: 1000000, layers: [relu]}
