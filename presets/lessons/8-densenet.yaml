title: DenseNet
about: Concatenating in place of adding.
steps:
  - do: [open dense-block, view network, filter concat, focus table]
    say: >
      ResNet adds a layer's result to its input. DenseNet stacks the result beside the input,
      so every later layer still sees both. This block starts from 16 channels, and each layer makes 4.
    ask: How many channels come out after eight layers? Type `:set layers=8`.
    try: [set layers=8]
    see: "{net().channels}: the 16 that came in, untouched, and 4 from each layer."
    expect: net().channels == 48

  - do: [filter conv]
    say: Every layer makes the same 4 channels, but reads all that came before.
    ask: Twice the layers, with `:set layers=16`. Is that twice the parameters?
    try: [set layers=16]
    see: Twice the layers take {times(net().params / net('layers=8').params)} times the parameters. In a long block that nears 4, the square of 2.
    expect: net().params > 2.5 * net('layers=8').params

  - do: [open densenet121, view network, find transition2, focus detail]
    say: So DenseNet-121 has four blocks, and between them a transition that halves the channels and the map.
    see: This one takes {layer('dense2').channels} channels back to {layer('transition2').channels}.
    expect: "layer('dense2').channels == 2 * layer('transition2').channels"

  - do: [compare resnet50]
    say: Since features are reused rather than made again, each layer can be narrow.
    ask: It has {net().depth} layers to ResNet-50's {net('resnet50').depth}. Which has more parameters?
    see: ResNet-50, with {times(net('resnet50').params / net().params)} times as many. But DenseNet writes {times(net().activations / net('resnet50').activations)} times as many values for each image.
    expect: [net('resnet50').params > 3 * net().params, net().activations > net('resnet50').activations]

  - do: [clear, train, view diagnose]
    say: This is its mini form, training. Concatenation gives the gradient a short way back, as addition does.
    see: With no additions at all, the first layer's gradient starts at {figure(run().first_gradient)}, and it gets {percent(run().accuracy)} right.
    expect: ["'gradients-explode' not in run().faults", run().accuracy > 0.9]
