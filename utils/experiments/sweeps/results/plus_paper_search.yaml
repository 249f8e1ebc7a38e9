# Settings for sarl_plus under the paper's protocol, compared on a narrow net and a short schedule.
# Try the read-outs on these runs with `evaluate --readout`, which needs no further training.
model: sarl_plus
dataset: seq-cifar100
buffer_size: 200
num_filters: 20
n_epochs: 3
lr_steps: [2]
seed: 100
validation: 10
grid:
  logit_adjustment: [0, 1]
  average_weights: [0, 0.99]
  later_lr: [0.2, 0.4]
