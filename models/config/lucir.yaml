- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: [500, 2000], n_tasks: 10}
  set: {lr: 0.03, optim_mom: 0.9}
- {when: {dataset: [seq-cifar10, seq-tinyimg]}, source: choice, note: as on seq-cifar100, set: {lr: 0.03, optim_mom: 0.9}}
