# The replay baselines and the paper's online SARL, with the switches of sarl_plus and no tuning of their own.
protocol: online
dataset: [seq-cifar100, seq-cifar10]
seed: [0, 1, 2]
optimizer: muon
average_weights: 0.99
logit_adjustment: 1
readout: mix
runs:
  - {model: er, lr: 0.1}  # one mean over stream and replay, where the others add two
  - {model: [er_ace, derpp, sarl_online], lr: 0.05}
