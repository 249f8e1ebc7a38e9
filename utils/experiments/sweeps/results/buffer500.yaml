# As results/buffer200, with the larger buffer. For a GPU.
model: [sarl, derpp, er_ace]
dataset: [seq-cifar10, seq-cifar100]
buffer_size: 500
seed: [0, 1, 2]
