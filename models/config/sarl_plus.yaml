# All values are ours. docs/sarl_plus.md says which were tuned, and on what.
- when: {protocol: [paper, mammoth]}
  source: choice
  note: chosen on validation runs of seq-cifar100 with a narrow net and three epochs
  set:
    optimizer: muon
    muon_lr: 0.03
    later_lr: 0.4
    n_epochs: 16
    lr_steps: [11, 14]
    warmup_epochs: 0
    readout: balanced
    logit_adjustment: 1
    beta: 3
    op_weight: 0
    sm_weight: 0
- when: {protocol: online}
  source: choice
  note: chosen on short validation runs of seq-cifar100
  set:
    backbone: resnet18
    optimizer: muon
    lr: 0.05
    average_weights: 0.99
    readout: mix
    logit_adjustment: 1
    one_batch: 1
    alpha: 0
    beta: 0
    op_weight: 0
    sm_weight: 0
