extends: mobilenet-v3-large
about: The same search with a much tighter time budget. It gates nearly every block, because gates cost almost no MACs.
source: Howard and others, Searching for MobileNetV3, table 2

let:
  neck: 1024
  plan:
    - [3, 16, 16, true, relu, 2]
    - [3, 72, 24, false, relu, 2]
    - [3, 88, 24, false, relu, 1]
    - [5, 96, 40, true, hardswish, 2]
    - [5, 240, 40, true, hardswish, 1]
    - [5, 240, 40, true, hardswish, 1]
    - [5, 120, 48, true, hardswish, 1]
    - [5, 144, 48, true, hardswish, 1]
    - [5, 288, 96, true, hardswish, 2]
    - [5, 576, 96, true, hardswish, 1]
    - [5, 576, 96, true, hardswish, 1]

mini:
  let: {width: 0.5}
