# Online at width 64, in er_mkd's setting. The best of sarl_plus's grid on the validation split goes on to the test set.
protocol: online
dataset: [seq-cifar100, seq-cifar10]
seed: 0
runs:
  - model: er_mkd
  - model: sarl_plus
    num_filters: 64
    batch_size: 10
    minibatch_size: 64
    permute_classes: 1
    stream_views: 4
    muon_lr: 0.02
    validation: 10
    grid: {augment: [1, strong], kd_weight: [0, 4]}
