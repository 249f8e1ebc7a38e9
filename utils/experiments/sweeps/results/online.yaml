# SARL beside the replay baselines under the online protocol. It fits a CPU.
protocol: online
model: [sarl_online, er, derpp, er_ace]
runs:
  - {dataset: seq-cifar10, seed: [0, 1, 2, 3, 4]}
  - {dataset: seq-cifar100, seed: [0, 1, 2]}
