# What matters in SARL: one change at a time, paired by seed with the unchanged method (--baseline sarl_online).
protocol: online
model: sarl_online
dataset: seq-cifar10
seed: [0, 1, 2]
runs:
  - {}
  - {apply_kw: 0}  # ReLU in place of k-WTA
  - {kw: 0.3}
  - {sm_weight: 0}
  - {op_weight: 0}
  - {teacher: logits}
