- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: 500, n_tasks: 10}
  set: {lr: 0.03, alpha: 0.3, beta: 0.8, m: 0.7, eta: 0.001, lambd: 0.05}
- when: {dataset: seq-cifar100, buffer_size: 2000}
  source: published
  for: {n_tasks: 10}
  set: {lr: 0.03, alpha: 0.6, beta: 0.9, m: 0.2, eta: 0.01, lambd: 0.05}
- when: {dataset: [seq-cifar10, seq-tinyimg]}
  source: choice
  note: as on seq-cifar100 with a buffer of 500
  set: {lr: 0.03, alpha: 0.3, beta: 0.8, m: 0.7, eta: 0.001, lambd: 0.05}
