- when: {dataset: [seq-cifar10, seq-tinyimg]}
  source: published
  for: {buffer_size: [200, 500]}
  note: the DER paper's penalty of 1e-5 on the squared weights
  set: {lr: 0.1, optim_wd: 0.00002}
- {when: {dataset: seq-tinyimg}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.03}}
- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: [500, 2000], n_tasks: 10}
  set: {lr: 0.3, optim_wd: 0.00001}
- {when: {dataset: seq-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.1}}
- {when: {protocol: online}, source: choice, note: as offline on seq-cifar10, set: {lr: 0.1}}
