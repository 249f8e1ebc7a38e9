# sarl_plus under the online protocol, at width 20. The seeds are those of results/online, and were not used in tuning.
protocol: online
model: sarl_plus
dataset: [seq-cifar100, seq-cifar10]
seed: [0, 1, 2]
