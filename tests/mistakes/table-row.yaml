input: [3, 8, 8]
layers:
  - table:
      columns: [out, stride]
      rows:
        - [8, 1]
        - [16]
      layers: [conv_unit: {out: out, stride: stride}]
