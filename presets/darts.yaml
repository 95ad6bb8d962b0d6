extends: nasnet-a
about: A cell found by gradient descent in a few GPU-days, by training a weighted mix of every operation on every edge.
year: 2018
source: Liu, Simonyan and Yang, DARTS, the second-order cell
differs: The side classifier and drop-path, used only in training, are left out.

knobs: {genotype: darts}
