# Blocks that every preset can use without naming this file.
blocks:
  conv_unit:
    about: A convolution, batch norm and an activation.
    args: [out, kernel: 3, stride: 1, groups: 1, act: relu, eps: 1e-5, momentum: 0.1]
    layers:
      - conv: {name: conv, out: out, kernel: kernel, stride: stride, padding: kernel // 2, groups: groups}
      - batch_norm: {name: bn, eps: eps, momentum: momentum}
      - act: {name: act}

  classifier:
    about: Averages each channel over the whole map, then scores the classes with one linear layer.
    example: {out: classes}
    args: [out, drop: 0.0]
    layers:
      - adaptive_avg_pool: {name: pool, size: 1}
      - flatten: {name: flatten}
      - dropout: {name: dropout, p: drop, if: drop > 0}
      - linear: {name: fc, out: out}

  squeeze_excite:
    about: Looks at each channel's average and learns how much of that channel to let through.
    example: {hidden: (in_channels + 3) // 4}
    args: [hidden, act: relu, squash: sigmoid]
    let: {channels: in_channels}
    layers:
      - gate:
          branch:
            - adaptive_avg_pool: {name: squeeze, size: 1}
            - conv: {name: fc1, out: hidden, kernel: 1}
            - act
            - conv: {name: fc2, out: channels, kernel: 1}
            - squash

  inception:
    about: Runs four window sizes side by side and concatenates them; 1×1 reductions keep the large ones cheap.
    example: {c1: (in_channels + 3) // 4, c3r: (in_channels + 3) // 4, c3: (in_channels + 1) // 2,
              c5r: (in_channels + 15) // 16, c5: (in_channels + 7) // 8, pool_proj: (in_channels + 7) // 8}
    args: [c1, c3r, c3, c5r, c5, pool_proj, reduce: true]
    layers:
      - concat:
          branches:
            - [conv: {out: c1, kernel: 1}, relu]
            - - {if: reduce, then: [conv: {name: reduce, out: c3r, kernel: 1}, relu]}
              - conv: {out: c3, kernel: 3, padding: 1}
              - relu
            - - {if: reduce, then: [conv: {name: reduce, out: c5r, kernel: 1}, relu]}
              - conv: {out: c5, kernel: 5, padding: 2}
              - relu
            - - max_pool: {kernel: 3, stride: 1, padding: 1}
              - {if: reduce, then: [conv: {name: project, out: pool_proj, kernel: 1}, relu]}

  dense_layer:
    about: Makes a few new channels from everything so far, and appends them.
    example: {growth: (in_channels + 3) // 4}
    args: [growth, bottleneck: 0]
    layers:
      - concat:
          branches:
            - []
            - name: ""
              layers:
                - if: bottleneck > 0
                  then: [batch_norm, relu, conv: {out: bottleneck * growth, kernel: 1}]
                - batch_norm
                - relu
                - conv: {out: growth, kernel: 3, padding: 1, bias: false}
