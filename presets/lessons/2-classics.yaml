title: LeNet, AlexNet and VGG
about: Where a network keeps its parameters, and where it spends its multiplications.
steps:
  - do: [open lenet5, view network, focus table, "columns layer,output,params,param-share,macs,share", minor on]
    say: >
      A network has two costs. Parameters are the numbers that it stores: LeNet-5 has {count(net().params)}.
      MACs are the multiply-adds for one image: it does {count(net().macs)}.
    ask: Does the layer with the most parameters also do the most work? Press `s` to sort.
    try: [sort params]
    see: No. The first linear layer has {percent(layer('fc1').params / net().params)} of the parameters, and does only {percent(layer('fc1').macs / net().macs)} of the MACs.
    expect: [sorted == 'params', "layer('fc1').params > net().params / 2"]

  - do: [find conv2, focus detail]
    say: >
      A convolution is the other way round. This one stores {count(layer('conv2').params)} numbers,
      and uses each weight again at every position of its output.
    see: So it does {percent(layer('conv2').macs / net().macs)} of the work with {percent(layer('conv2').params / net().params)} of the parameters.
    expect: "layer('conv2').macs > net().macs / 2"

  - do: [open alexnet, view network, focus table, minor on, sort params]
    say: AlexNet has the same plan, and {times(net().params / net('lenet5').params)} times the parameters.
    ask: What share of them is in its three linear layers? And what share of the MACs?
    see: "Its three linear layers hold {percent(net().linear_params / net().params)} of the parameters, and do {percent(net().linear_macs / net().macs)} of the MACs."
    expect: [net().linear_params > 0.9 * net().params, net().linear_macs < 0.1 * net().macs]

  - do: [open vgg16, compare alexnet]
    say: VGG-16 uses nothing but 3×3 kernels, many of them, and keeps its maps large for much longer.
    ask: It has {times(net().params / net('alexnet').params)} times AlexNet's parameters. How many times the MACs?
    see: "It does {times(net().macs / net('alexnet').macs)} times AlexNet's MACs. Large maps are where the work is, and AlexNet's stride of 4 skips them."
    expect: net().macs > 10 * net('alexnet').macs

  - do: [view network, focus table, minor on, sort params]
    say: VGG-16's first linear layer reads every position of the last map, and has {short(layer('head.fc1').params)} parameters.
    ask: Halve the image's side with `:set input=3x112x112`. Which layers lose parameters?
    try: [set input=3x112x112]
    see: >
      With half the side, only that layer shrinks, to {short(layer('head.fc1').params)}. A convolution's parameters never depend on the
      image, though its MACs do. Later networks average the map instead.
    expect: ["layer('stage1').params == layer('stage1', 'baseline').params", net().params < net('baseline').params / 2]
