about: One small skeleton with three kinds of convolution, to weigh what each costs against what it learns.
year: 2018
source: Standard layers as in VGG, separable as in MobileNet, inverted as in MobileNetV2

input: [3, 24, 24]
classes: 8
knobs:
  mode: {default: standard, options: [standard, separable, inverted], about: The kind of layer}
  widths: {default: [16, 32, 64], min: 1, about: Channels of the stem and each stage}
  depth: {default: 1, min: 1, max: 1000, about: Pairs of layers in each stage}
  expansion: {default: 4, min: 1, max: 32, about: How much an inverted layer widens}

layers:
  - conv_unit: {name: stem, out: "widths[0]"}
  - table:
      columns: [out]
      rows: widths[1:]
      layers:
        - repeat:
            times: 2 * depth
            let:
              stride: 2 if i == 0 else 1
            layers:
              - if: mode == 'inverted'
                then: [inverted_residual: {out: out, hidden: expansion * in_channels, stride: stride}]
                else:
                  - if: mode == 'separable'
                    then: [separable: {out: out, stride: stride}]
                    else: [conv_unit: {out: out, stride: stride}]
  - classifier: {name: head, out: classes}

train: {optimizer: sgd, lr: 0.1, steps: 400, schedule: cosine, warmup: 10}
