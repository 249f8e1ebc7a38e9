- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: 500}
  note: today's Mammoth
  set: {n_epochs: 256, lr: 0.05, cutmix_alpha: 1}
- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: [500, 2000], n_tasks: 10}
  set: {n_epochs: 250, lr: 0.05, cutmix_alpha: 1, optim_wd: 0.000001, optim_mom: 0.9}
- {when: {dataset: seq-cifar100, buffer_size: 2000}, source: published, for: {n_tasks: 10}, set: {optim_mom: 0}}
- when: {protocol: online}
  source: choice
  note: the stream is seen once in any case, and the epochs cover the buffer
  set: {n_epochs: 256}
- when: {dataset: seq-digits}
  source: choice
  note: a short run, with digits that stay whole
  set: {n_epochs: 16, cutmix_alpha: 0}
