# The cell of the DARTS network, and the operations that a genotype can name. Each takes `out` and `stride`.
blocks:
  nas_cell:
    about: Reads the two cells before it, combines them as its genotype says, and concatenates the chosen nodes.
    example:
      genotype: {nodes: [[0, 1, sep_conv_3x3, skip_connect], [1, 2, dil_conv_3x3, max_pool_3x3]]}
      out: (in_channels + 1) // 2
    args: [genotype, out, reduces: false, after_reduction: false]
    let: {first: "'factorized_reduce' if after_reduction else 'relu_conv_bn'"}
    layers:
      - cell:
          genotype: genotype
          input0: [first: {out: out}]
          input1: [relu_conv_bn: {out: out}]
          edge: [op: {out: out, stride: 2 if reduces and state < 2 else 1}]

  relu_conv_bn:
    about: Brings an input to the cell's width.
    args: [out]
    layers: [relu, conv: {out: out, kernel: 1}, batch_norm]

  factorized_reduce:
    about: Halves the map with two strided 1×1 convolutions, one pixel apart, so that more pixels are read.
    args: [out]
    layers:
      - relu
      - concat:
          branches:
            - {name: "", layers: [conv: {name: even, out: out // 2, kernel: 1, stride: 2, bias: false}]}
            - name: ""
              layers:
                - pad: {name: shift, height: [-1, 1], width: [-1, 1]}
                - conv: {name: odd, out: out - out // 2, kernel: 1, stride: 2, bias: false}
      - batch_norm

  skip_connect:
    about: Passes its input on, halving the map if it must.
    example: {stride: 2}
    args: &edge [out, stride: 1]
    layers: [factorized_reduce: {name: "", out: out, if: stride > 1}]

  max_pool_3x3:
    about: A 3×3 max pool that keeps the map's size.
    args: *edge
    layers: [max_pool: {kernel: 3, stride: stride, padding: 1}]

  avg_pool_3x3:
    about: A 3×3 average pool that keeps the map's size.
    args: *edge
    layers: [avg_pool: {kernel: 3, stride: stride, padding: 1, count_include_pad: false}]

  sep_conv_3x3: &sep_conv
    about: A depthwise separable convolution, twice.
    args: *edge
    let: {k: 3}
    layers:
      - relu
      - conv: {name: depthwise1, out: in_channels, kernel: k, stride: stride, padding: k // 2, groups: in_channels, bias: false}
      - conv: {name: pointwise1, out: in_channels, kernel: 1}
      - batch_norm
      - relu
      - conv: {name: depthwise2, out: in_channels, kernel: k, padding: k // 2, groups: in_channels, bias: false}
      - conv: {name: pointwise2, out: out, kernel: 1}
      - batch_norm
  sep_conv_5x5: {<<: *sep_conv, let: {k: 5}}
  sep_conv_7x7: {<<: *sep_conv, let: {k: 7}}

  dil_conv_3x3: &dil_conv
    about: A depthwise separable convolution whose taps are two pixels apart.
    args: *edge
    let: {k: 3}
    layers:
      - relu
      - conv: {name: depthwise, out: in_channels, kernel: k, stride: stride, padding: k - 1, dilation: 2,
               groups: in_channels, bias: false}
      - conv: {name: pointwise, out: out, kernel: 1}
      - batch_norm
  dil_conv_5x5: {<<: *dil_conv, let: {k: 5}}

  conv_7x1_1x7:
    about: A 7×7 window made of one row and one column.
    args: *edge
    layers:
      - relu
      - conv: {name: row, out: out, kernel: [1, 7], stride: [1, stride], padding: [0, 3], bias: false}
      - conv: {name: column, out: out, kernel: [7, 1], stride: [stride, 1], padding: [3, 0]}
      - batch_norm
