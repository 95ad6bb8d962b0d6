title: Batch norm and zero-init
about: Two ways to keep a deep network's signal at a sensible size.
steps:
  - do: [open mini-resnet, clear, train, view diagnose, focus spread]
    say: >
      This is how widely each layer's values spread, before any training.
      Batch norm resets that spread after every convolution, using the batch's own statistics.
    see: Over 56 layers it goes only from {figure(run().first_spread)} to {figure(run().last_spread)}, and the loss ends at {figure(run().loss)}.
    expect: run().last_spread < 10 * run().first_spread

  - say: Each of the 27 blocks adds its result to the signal. Without batch norm, that result is about as large as the signal.
    ask: What happens to the spread, block after block? Press `b`.
    try: [toggle bn]
    see: It multiplies, up to {figure(run().last_spread)}. The first steps are far too large, and the run blows up by step {run().steps}.
    expect: [run().diverged, "'activations-explode' in run().faults"]

  - say: Zero-init starts the last layer of each branch at zero. Every block then begins by passing its input on unchanged.
    ask: Can that alone replace batch norm here? Press `z`.
    try: [toggle zero_init]
    see: Yes. The spread stays at {figure(run().last_spread)}, and the loss ends at {figure(run().loss)}, against {figure(run('baseline').loss)} with batch norm.
    expect: ["run('bn=false zero_init=true').loss < 0.8", run().last_spread < 2]

  - do: [set zero_init=false residual=false]
    say: With neither shortcuts nor batch norm, the signal has to pass through all 55 convolutions unaided.
    see: It fades to {figure(run().last_spread)}, and the loss stays at {figure(run().loss)}, which is guessing.
    expect: "'activations-vanish' in run().faults"

  - say: >
      The tiny maps exaggerate that. On a 2×2 map, five of a kernel's nine taps
      fall on padding, so each layer loses more than half of the signal's variance.
    ask: How far does it fade on larger maps? Type `:set input=3x64x64 steps=1`.
    try: [set input=3x64x64 steps=1]
    see: Only to {figure(run().last_spread)}. Padding damps the explosion too, as the next step shows.
    expect: run().last_spread > 100 * run('residual=false bn=false').last_spread

  - do: [set residual=true]
    say: Here are the larger maps with shortcuts, and still no batch norm.
    see: The spread reaches {figure(run().last_spread)}, against {figure(run('bn=false').last_spread)} on the tiny ones.
    expect: run().last_spread > 3 * run('bn=false').last_spread
