- when: {protocol: [paper, mammoth, online]}
  source: published
  for: {protocol: online, dataset: [seq-cifar10, seq-cifar100]}
  set: {lr: 0.25, alpha_init: 0.1, s_lr: 0.35, s_momentum: 0.15}
