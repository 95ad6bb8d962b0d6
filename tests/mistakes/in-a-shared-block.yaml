input: [3, 8, 8]
layers:
  - shuffle_unit: {out: 20, groups: 3}
