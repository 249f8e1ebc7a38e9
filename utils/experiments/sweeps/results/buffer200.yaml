# SARL's headline figures, and two baselines with their own presets. For a GPU.
model: [sarl, derpp, er_ace]
dataset: [seq-cifar10, seq-cifar100]
buffer_size: 200
seed: [0, 1, 2]
