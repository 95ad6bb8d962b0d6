# The layer names are torchvision's, so that published weights load.
blocks:
  basic_block:
    about: Two 3×3 convolutions, added to the block's own input.
    args: [out, stride: 1, shortcut: projection]
    let: {reshapes: stride != 1 or in_channels != out}
    layers:
      - residual:
          branch:
            - conv: {out: out, kernel: 3, stride: stride, padding: 1}
            - batch_norm
            - relu
            - conv: {out: out, kernel: 3, padding: 1}
            - batch_norm
          shortcut:
            name: downsample
            if: reshapes
            layers:
              - if: shortcut == 'pad'
                then:
                  - avg_pool: {name: subsample, kernel: 1, stride: stride}
                  - pad: {channels: [(out - in_channels) // 2, (out - in_channels + 1) // 2]}
                else: &projection
                  - conv: {name: "0", out: out, kernel: 1, stride: stride}
                  - batch_norm: {name: "1"}
      - relu

  bottleneck_block:
    about: Narrows with a 1×1, does the costly 3×3 there, widens again, and adds the block's input.
    example: {mid: (in_channels + 3) // 4}
    args: [out, mid, stride: 1, groups: 1, v1_5: true]
    let: {reshapes: stride != 1 or in_channels != out}
    layers:
      - residual:
          branch:
            - conv: {out: mid, kernel: 1, stride: 1 if v1_5 else stride}
            - batch_norm
            - relu
            - conv: {out: mid, kernel: 3, stride: stride if v1_5 else 1, padding: 1, groups: groups}
            - batch_norm
            - relu
            - conv: {out: out, kernel: 1}
            - batch_norm
          shortcut: {name: downsample, if: reshapes, layers: *projection}
      - relu

  convnext_block:
    about: A large depthwise kernel mixes the pixels, and two 1×1 convolutions around a GELU mix the channels.
    args: [kernel: 7, expansion: 4, scale: 1e-6, drop: 0.0]
    let: {channels: in_channels}
    layers:
      - residual:
          branch:
            - conv: {name: depthwise, out: channels, kernel: kernel, padding: same, groups: channels}
            - layer_norm: {name: norm, eps: 1e-6}
            - conv: {name: expand, out: expansion * channels, kernel: 1}
            - gelu: {name: act}
            - conv: {name: project, out: channels, kernel: 1}
            - layer_scale: {name: layer_scale, init: scale}
            - stochastic_depth: {p: drop, if: drop > 0}
