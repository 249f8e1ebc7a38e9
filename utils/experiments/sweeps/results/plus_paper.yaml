# sarl_plus on the paper's main benchmark. Compare its accuracy and time with sarl's in results/buffer200.
model: sarl_plus
dataset: seq-cifar100
buffer_size: 200
seed: 0
