title: Architecture search
about: Let gradient descent wire a cell, then see whether it beats chance.
steps:
  - do: [open darts, view search, focus cells]
    say: >
      A cell reads the two cells before it, 0 and 1. Each new node adds two operations on earlier states, and
      the chosen nodes are concatenated. This pair was found by a search called DARTS.
    see: Twenty such cells make a network of {short(net().params)} parameters.
    expect: net().params == 3349342

  - do: [open nasnet-mini, clear, set input=1x16x16 steps=400, search, focus weights]
    say: >
      DARTS puts all eight operations on every edge, and adds them up with softmax weights. The network learns
      on one half of the data, and these weights on the other. Each row is an edge; `↓` scrolls.
    see: The weights began equal, and have parted. A star marks the two edges that each node keeps.
    expect: [run().steps == 400, not run().diverged]

  - do: [focus cells]
    say: >
      The supernet, with everything at once, takes {short(net().macs)} MACs. Keeping two edges a node,
      each with its strongest operation other than none, gives these ordinary cells. `w` saves them as a preset.
    see: The supernet ended at a loss of {figure(run().loss)}, but that says little about these cells on their own.
    expect: run().loss < 1.5

  - say: >
      The honest test is to train them from scratch, beside cells drawn at random from the same choices.
      A search is worth only what it gains over those.
    ask: Will the found cells win? Press `B` to train them, three published pairs and three random ones.
    try: [contest]
    see: >
      Found: {percent(run('genotype=found').accuracy)}. Random: {percent(run('genotype=random1').accuracy)},
      {percent(run('genotype=random2').accuracy)} and {percent(run('genotype=random3').accuracy)}. DARTS's own:
      {percent(run('genotype=darts').accuracy)}. {'The found cells beat' if run('genotype=found').accuracy > max(run('genotype=random1').accuracy,
      run('genotype=random2').accuracy, run('genotype=random3').accuracy) else 'The found cells did not beat'} every random pair; compare their MACs too.
    expect: [len(runs) >= 7, "run('genotype=found').accuracy > 0.85", "run('genotype=random1').accuracy > 0.85"]

  - do: [seeds 3]
    say: Before trusting a gap, see how far one network moves from seed to seed. The found cells train twice more, and their row becomes the mean.
    see: >
      They range from {percent(run('genotype=found').lowest)} to {percent(run('genotype=found').highest)}. A gap of that size means
      nothing. Random cells do well because every choice on offer is a good one.
    expect: "run('genotype=found').highest >= run('genotype=found').lowest"
