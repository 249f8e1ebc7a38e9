# Online sarl_plus without one ingredient at a time, paired by seed with the whole (--baseline sarl_plus).
protocol: online
model: sarl_plus
dataset: seq-cifar100
seed: [0, 1, 2]
runs:
  - {}
  - {optimizer: sgd}
  - {average_weights: 0}
  - {logit_adjustment: 0}
  - {readout: linear}
  - {one_batch: 0}
