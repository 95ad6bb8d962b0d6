title: The 1×1 bottleneck and Inception
about: How a convolution that sees one pixel makes a large kernel ten times cheaper.
steps:
  - do: [open conv-types, set input=192x28x28 kernel=5 out=32, view network, find conv, focus detail]
    say: One 5×5 convolution takes 192 channels to 32, on a 28×28 map. Each output value reads 5·5·192 inputs.
    see: That is {count(net().macs)} MACs for this one layer.
    expect: net().macs == 120422400

  - say: A 1×1 convolution only mixes channels. Put one first, to squeeze the 192 channels into 16.
    ask: That adds a layer. Does the cost go up or down? Type `:set mode=bottleneck`.
    try: [set mode=bottleneck, find conv 5x5]
    see: Down, to {count(net().macs)} MACs. The output has the same shape, for {percent(net().macs / 120422400)} of the work.
    expect: net().macs == 12443648

  - do: [open inception-module, view network, focus tree, minor on]
    say: >
      An Inception module does not choose a kernel size. It runs 1×1, 3×3, 5×5 and a pool
      side by side, and stacks their {net().channels} channels. It costs {short(net().macs)} MACs.
    ask: What would it cost without its 1×1 reductions? Type `:set reduce=false`.
    try: [set reduce=false]
    see: "Without the 1×1 reductions it costs {short(net().macs)}. The pool also passes all its channels on, so the output swells to {net().channels}."
    expect: net().macs > 2 * net('baseline').macs

  - do: [open googlenet, view compare]
    say: GoogLeNet stacks nine such modules, and each one's input is the last one's output.
    ask: Does the swelling matter more or less now? Type `:set reduce=false`.
    try: [set reduce=false]
    see: "More, because it compounds: {times(net().macs / net('baseline').macs)} times the MACs, and {times(net().params / net('baseline').params)} times the parameters."
    expect: net().macs / net('baseline').macs > net('inception-module reduce=false').macs / net('inception-module').macs

  - do: [open resnet50, view network, find layer1.1, focus detail]
    say: ResNet-50 uses the same trick in every block. It narrows to a quarter, does the 3×3 there, and widens again.
    see: So its {net().depth} layers take {short(net().macs)} MACs, and ResNet-34's {net('resnet34').depth} take {short(net('resnet34').macs)}.
    expect: net().macs < 1.1 * net('resnet34').macs
