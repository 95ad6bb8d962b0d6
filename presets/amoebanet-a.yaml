extends: nasnet-a
about: A cell found by evolution, in which the oldest candidates die whatever their score.
year: 2018
source: Real, Aggarwal, Huang and Le, Regularized Evolution for Image Classifier Architecture Search

knobs: {genotype: amoebanet}
