# Table 3: from ER to SARL, one part at a time. --alpha and --beta weigh the two halves of L_FR.
dataset: seq-cifar10
buffer_size: 200
seed: [0, 1, 2]
runs:
  - {model: er}
  - {model: sarl, alpha: 0, beta: 0, op_weight: 0, sm_weight: 0}  # sparsity alone
  - {model: sarl, alpha: 0, beta: 0, sm_weight: 0}  # with L_OP
  - {model: sarl, alpha: 0, beta: 0, op_weight: 0}  # with L_SM
  - {model: sarl, alpha: 0, beta: 0}  # with both
  - {model: sarl}
report:
  rows: [model]
  metrics: [class_il]
  names:
    sarl alpha=0 beta=0 op_weight=0 sm_weight=0: Sparsity
    sarl alpha=0 beta=0 sm_weight=0: Sparsity + L_OP
    sarl alpha=0 beta=0 op_weight=0: Sparsity + L_SM
    sarl alpha=0 beta=0: Sparsity + L_OP + L_SM
    sarl: Sparsity + L_OP + L_SM + L_FR (SARL)
  order:
    - er
    - sarl alpha=0 beta=0 op_weight=0 sm_weight=0
    - sarl alpha=0 beta=0 sm_weight=0
    - sarl alpha=0 beta=0 op_weight=0
    - sarl alpha=0 beta=0
