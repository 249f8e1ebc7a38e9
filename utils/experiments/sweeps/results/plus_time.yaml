# Accuracy against training time under the online protocol. Run it with --jobs 1 on an otherwise idle core.
protocol: online
dataset: seq-cifar100
seed: 3
runs:
  - model: [sarl_plus, sarl_online, er, er_ace, derpp]
  - {model: er, lr: 0.1, optimizer: muon, average_weights: 0.99, logit_adjustment: 1, readout: mix}
