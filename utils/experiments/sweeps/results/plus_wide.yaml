# Online at width 64: er_mkd, and sarl_plus with settings from its short validation runs at width 20.
protocol: online
dataset: [seq-cifar100, seq-cifar10]
seed: 0
runs:
  - model: er_mkd
  - model: sarl_plus
    num_filters: 64
    permute_classes: 1
    stream_views: 4
    kd_weight: 1
