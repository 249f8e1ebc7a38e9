# SARL and two baselines on an equal footing: all with SARL's learning rate, epochs and decay. For a GPU.
model: [sarl, derpp, er_ace]
buffer_size: 200
seed: [0, 1, 2]
lr: 0.03
runs:
  - {dataset: seq-cifar10, n_epochs: 20, lr_steps: [15]}
  - {dataset: seq-cifar100, n_epochs: 50, lr_steps: [35, 45]}
