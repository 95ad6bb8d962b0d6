title: Deeper is worse until there are shortcuts
about: The experiment that led to ResNet, run live.
steps:
  - do: [open mini-resnet, clear, set n=1 residual=false, train, view runs, focus chart]
    say: This is a plain stack of {net().depth} layers, learning to tell eight shapes apart. Lower loss is better.
    see: It ends at a loss of {figure(run().loss)}, and gets {percent(run().accuracy)} of new images right.
    expect: run().loss < 0.7

  - say: >
      A deeper stack could copy this one and leave its extra layers doing nothing.
      So it should be able to do at least as well.
    ask: Will 56 layers end lower or higher? Type `:set n=9` to see.
    try: [set n=9]
    see: >
      Higher: {figure(run().loss)} against {figure(run('n=1 residual=false').loss)}. This is the training loss, so
      it is not overfitting. The deep network is harder to train.
    expect: run().loss > run('n=1 residual=false').loss + 0.4

  - do: [view diagnose]
    say: This is the size of each layer's gradient before the first step, with the input on the left.
    see: >
      In the deep network it grows from {figure(run().last_gradient)} at the last layer to
      {figure(run().first_gradient)} at the first. So the first update is far too large for the early layers.
    expect: "'gradients-explode' in run().faults"

  - do: [view runs, focus chart]
    say: >
      A shortcut adds a block's input to its output. The block learns only a correction,
      and the gradient has a way back that passes through no layers.
    ask: Press `r` to give the 56 layers their shortcuts.
    try: [toggle residual]
    see: The loss falls to {figure(run().loss)}, for {count(net().params - net('residual=false').params)} more parameters. Depth no longer stops it, though this task is too easy for depth to help.
    expect: run().loss < run('residual=false').loss - 0.6

  - do: [view network, find stage2.0.downsample.0, focus tree]
    say: >
      Most shortcuts are a bare addition. Where a block halves the map, the shortcut here uses
      a 1×1 convolution to match the new shape: it is drawn on the left rail.
    see: This one has {count(layer('stage2.0.downsample.0').params)} weights, beside {count(layer('stage2.0.conv1').params + layer('stage2.0.conv2').params)} in the branch.
    expect: "layer('stage2.0.downsample.0').params < layer('stage2.0.conv1').params / 4"
