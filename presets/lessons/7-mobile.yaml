title: MobileNet and EfficientNet
about: Three generations of a network for phones, and a rule for growing one.
steps:
  - do: [open mobilenet-v1, view network, find stage4.1, focus detail]
    say: MobileNet v1 is one ordinary convolution and then 13 separable ones, such as this.
    see: The whole network takes {short(net().macs)} MACs, which is {times(net('vgg16').macs / net().macs)} times fewer than VGG-16.
    expect: net('vgg16').macs > 25 * net().macs

  - do: [view compare]
    say: Its width knob scales the channels of every layer.
    ask: Does half the width give half the MACs? Type `:set width=0.5`.
    try: [set width=0.5]
    see: Half the width gives {percent(net().macs / net('baseline').macs)} of the MACs. A 1×1 convolution loses half its inputs and half its outputs.
    expect: net().macs < 0.3 * net('baseline').macs

  - do: [open mobilenet-v2, view network, minor on, find stage3.1.expand.conv, focus table]
    say: >
      V2 keeps the signal narrow, at {layer('stage3.1').channels} channels here, and widens it to
      {layer('stage3.1.expand').channels} only for the cheap depthwise step. A shortcut joins the narrow ends.
    see: That takes the total down to {short(net().macs)} MACs, from v1's {short(net('mobilenet-v1').macs)}.
    expect: net().macs < 0.6 * net('mobilenet-v1').macs

  - do: [open mobilenet-v3-large, view network, find blocks.11.se, focus tree, go right]
    say: V3 adds squeeze-and-excitation. It averages each channel to one number, and from those learns how much of each channel to let through.
    ask: This gate has {percent(layer('blocks.11.se').params / layer('blocks.11').params)} of its block's parameters. What share of the MACs?
    see: "The gate does {percent(layer('blocks.11.se').macs / layer('blocks.11').macs)} of its block's MACs, because it works on a single pixel. V3 takes {short(net().macs)} MACs in all."
    expect: "layer('blocks.11.se').macs < layer('blocks.11').macs / 100"

  - do: [open efficientnet-b0, view compare]
    say: EfficientNet asks how best to grow such a network. Its answer is to raise width, depth and image size together.
    ask: Make B3 with `:set width=1.2 depth=1.4 input=3x300x300`. What does it cost?
    try: [set width=1.2 depth=1.4 input=3x300x300]
    see: >
      {times(net().macs / net('baseline').macs)} times the MACs, for {times(net().params / net('baseline').params)} times the parameters.
      MACs grow with the depth, and with the squares of width and size.
    expect: [net().params == 12233232, net().macs > 4 * net('baseline').macs]

  - do: [view catalogue, focus overview]
    say: Here are the ImageNet presets, by their published accuracy and their MACs, on a logarithmic axis.
    see: From VGG-16 to MobileNet v3, the MACs for one image fell {times(net('vgg16').macs / net('mobilenet-v3-large').macs)} times.
    expect: net('vgg16').macs > 50 * net('mobilenet-v3-large').macs
