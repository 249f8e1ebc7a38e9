# Online at width 64: er_mkd, and sarl_plus with settings from its validation runs at width 20.
protocol: online
dataset: [seq-cifar100, seq-cifar10]
seed: 0
runs:
  - model: er_mkd
  - model: sarl_plus  # chosen on seq-cifar100
    dataset: seq-cifar100
    seed: [0, 1, 2]
    num_filters: 64
    permute_classes: 1
    kd_weight: 1
    stream_views: 4
  - model: sarl_plus  # the same settings, carried over
    dataset: seq-cifar10
    num_filters: 64
    permute_classes: 1
    kd_weight: 1
    stream_views: 4
  - model: sarl_plus  # chosen on seq-cifar10
    dataset: seq-cifar10
    seed: [1, 2, 3]
    num_filters: 64
    permute_classes: 1
    kd_weight: 1
    rotations: 1
    readout: lda
