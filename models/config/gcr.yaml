- when: {dataset: [seq-cifar10, seq-cifar100, seq-tinyimg, gcil-cifar100]}
  source: choice
  note: the defaults of the authors' code
  set: {lr: 0.03, alpha: 0.1, beta: 0.5}
- when: {dataset: [seq-cifar10, seq-cifar100, seq-tinyimg, gcil-cifar100]}
  source: choice
  note: the code's 0 would switch off the paper's contrastive term
  set: {gamma: 0.1}
- {when: {dataset: seq-digits}, source: choice, note: a short run, set: {n_epochs: 3}}
- {when: {dataset: seq-cifar100}, source: choice, note: the authors' code has no decay, set: {lr_steps: []}}
