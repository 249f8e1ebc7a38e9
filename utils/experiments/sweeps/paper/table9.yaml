# Table 9: SARL's sensitivity to its three tuned flags.
model: sarl
dataset: seq-cifar10
buffer_size: 200
seed: [0, 1, 2]
grid:
  kw: [0.8, 0.9]
  alpha: [0.2, 0.5, 1]
  op_weight: [0.2, 0.5, 1]
report:
  rows: [kw, alpha, op_weight]
  metrics: [class_il]
  names: {kw: k-WTA, alpha: α, op_weight: λ_OP}
