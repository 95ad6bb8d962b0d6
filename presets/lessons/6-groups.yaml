title: Groups, shuffles and separable convolutions
about: Cheaper convolutions, and what each costs in accuracy and in real time.
steps:
  - do: [view lab, focus wiring, go right, go right]
    say: A grouped convolution lets each output see only its own group of inputs. Two groups halve the weights.
    ask: A second grouped layer does not let the groups mix. Does a shuffle between the two? Press `→`.
    try: [go right]
    see: >
      Without it an output hears from {wiring['grouped twice'].reach} of 8 inputs. With it,
      from {wiring['with a shuffle'].reach}, for no more weights. That is ShuffleNet's idea.
    expect: [wiring.chosen == 'with a shuffle', "wiring['with a shuffle'].reach == 8", "wiring['grouped twice'].reach == 4"]

  - do: [go last]
    say: >
      Take groups to the limit, one for each channel, and you have a depthwise convolution.
      Follow it with a 1×1 to mix the channels, and the pair is called separable.
    see: Every input reaches every output again, with {wiring.separable.weights} weights in place of {wiring.standard.weights}.
    expect: wiring.separable.weights < wiring.standard.weights / 4

  - do: [open tiny-cnn, clear, set steps=150, train, view runs, focus chart]
    say: >
      Now weigh that against accuracy. Every run here takes the same 150 steps, with the rate
      falling to zero along a cosine, so that each ends settled and the ends can be compared.
    see: Standard convolutions get {percent(run().accuracy)} right, for {short(run().macs)} MACs, in {figure(run().seconds)} s.
    expect: run().accuracy > 0.9

  - say: The separable network has the same layers and widths, and {percent(net('mode=separable').macs / net().macs)} of the MACs.
    ask: Will it be as accurate, and that much faster? Type `:set mode=separable`.
    try: [set mode=separable]
    see: >
      It ends at a loss of {figure(run().loss)} against {figure(run('steps=150').loss)}, with {percent(run().accuracy)} right.
      It took {percent(run().seconds / run('steps=150').seconds)} of the time, since it moves as much data through memory.
    expect: run().loss > 1.3 * run('steps=150').loss

  - say: An inverted layer widens four times over, filters each channel there, and narrows again. MobileNetV2 is made of these.
    ask: It has about the standard network's MACs. Is it as fast? Type `:set mode=inverted`.
    try: [set mode=inverted]
    see: >
      Its loss is {figure(run().loss)}. With {times(run().macs / run('steps=150').macs)} times the MACs, it took
      {times(run().seconds / run('steps=150').seconds)} times as long.
    expect: run('steps=150 mode=inverted').loss < run('steps=150 mode=separable').loss and run().macs > run('steps=150').macs

  - do: [focus scatter, price macs]
    say: This sets each network's accuracy against its MACs, the cost that papers usually report.
    ask: Press `t` twice to set it against the time measured on this machine.
    try: [price time]
    see: >
      Standard took {figure(run('steps=150').seconds)} s, separable {figure(run('steps=150 mode=separable').seconds)} s and
      inverted {figure(run('steps=150 mode=inverted').seconds)} s. MACs count arithmetic, and memory takes time too.
    expect: price == 'time'
