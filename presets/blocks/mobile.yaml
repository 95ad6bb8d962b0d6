blocks:
  separable:
    about: Filters each channel on its own, then mixes the channels with a 1×1.
    args: [out, stride: 1, kernel: 3, act: relu6]
    layers:
      - conv_unit: {name: depthwise, out: in_channels, kernel: kernel, stride: stride, groups: in_channels, act: act}
      - conv_unit: {name: pointwise, out: out, kernel: 1, act: act}

  inverted_residual:
    about: Widens with a 1×1, filters each channel, and narrows again with no activation. The shortcut joins the narrow ends.
    example: {hidden: 4 * in_channels}
    args: [out, hidden, stride: 1, kernel: 3, act: relu6, se: 0, se_act: act, se_squash: sigmoid, drop: 0.0,
           eps: 1e-5, momentum: 0.1]
    let: {keeps_shape: stride == 1 and in_channels == out}
    layers:
      - residual:
          when: keeps_shape
          branch:
            - conv_unit: {name: expand, out: hidden, kernel: 1, act: act, <<: &norm {eps: eps, momentum: momentum}}
              if: hidden != in_channels
            - conv_unit: {name: depthwise, out: hidden, kernel: kernel, stride: stride, groups: hidden, act: act, <<: *norm}
            - squeeze_excite: {name: se, hidden: se, act: se_act, squash: se_squash, if: se > 0}
            - conv_unit: {name: project, out: out, kernel: 1, act: none, <<: *norm}
            - stochastic_depth: {p: drop, if: keeps_shape and drop > 0}

  fused_inverted_residual:
    about: An inverted residual whose expansion and depthwise steps are one ordinary 3×3, which is faster on large maps.
    example: {hidden: 4 * in_channels}
    args: [out, hidden, stride: 1, act: silu, drop: 0.0, eps: 1e-5]
    let: {keeps_shape: stride == 1 and in_channels == out, expands: hidden != in_channels}
    layers:
      - residual:
          when: keeps_shape
          branch:
            - conv_unit: {name: expand, out: hidden if expands else out, stride: stride, act: act, eps: eps}
            - conv_unit: {name: project, out: out, kernel: 1, act: none, eps: eps, if: expands}
            - stochastic_depth: {p: drop, if: keeps_shape and drop > 0}

  shuffle_unit:
    about: Grouped 1×1 convolutions around a depthwise one, with a shuffle so that the groups hear from each other.
    example: {groups: 2 if in_channels % 8 == 0 else 1}
    args: [out, groups, stride: 1, first_groups: groups]
    let: {made: out if stride == 1 else out - in_channels}
    layers:
      - if: stride == 1
        then:
          - residual:
              branch: &unit
                - conv_unit: {name: compress, out: out // 4, kernel: 1, groups: first_groups}
                - shuffle: {groups: groups}
                - conv_unit: {name: depthwise, out: out // 4, stride: stride, groups: out // 4, act: none}
                - conv_unit: {name: expand, out: made, kernel: 1, groups: groups, act: none}
        else:
          - concat:
              branches:
                - {name: "", layers: *unit}
                - {name: "", layers: [avg_pool: {kernel: 3, stride: stride, padding: 1}]}
      - relu

  shuffle_v2_unit:
    about: Works on half of the channels, passes the other half through, and shuffles the two together.
    args: [out, stride: 1]
    let: {half: out // 2}
    layers:
      - if: stride == 1
        then:
          - split:
              branches:
                - []
                - &work
                  - conv_unit: {name: mix, out: half, kernel: 1}
                  - &depthwise {conv_unit: {name: depthwise, out: in_channels, stride: stride, groups: in_channels, act: none}}
                  - &pointwise {conv_unit: {name: pointwise, out: half, kernel: 1}}
        else:
          - concat: {branches: [[*depthwise, *pointwise], *work]}
      - shuffle: {groups: 2}
