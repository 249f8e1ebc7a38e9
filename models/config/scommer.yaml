# On seq-cifar10 the published --kw is the backbone's default.
- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.1, reg_weight: 0.15, ema_update_freq: 0.5, classwise_dropout_alpha: 2}
- {when: {dataset: seq-cifar10, buffer_size: 500}, source: published, set: {ema_update_freq: 0.7}}
- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: [200, 500], n_tasks: 5}
  set: {lr: 0.1, lr_steps: [], reg_weight: 0.15, ema_update_freq: 0.1, kw: 0.9, classwise_dropout_alpha: 3}
- when: {dataset: seq-tinyimg}
  source: choice
  note: as on seq-cifar100
  set: {lr: 0.1, reg_weight: 0.15, ema_update_freq: 0.1, kw: 0.9, classwise_dropout_alpha: 3}
- when: {dataset: gcil-cifar100}
  source: published
  for: {buffer_size: [200, 500]}
  set: {n_epochs: 50, lr: 0.05, reg_weight: 0.2, ema_update_freq: 0.6, kw: 0.9, classwise_dropout_alpha: 3}
- when: {dataset: gcil-cifar100, weight_dist: longtail, buffer_size: 200}
  source: published
  set: {ema_update_freq: 0.5, classwise_dropout_alpha: 2}
- {when: {protocol: online}, source: choice, note: no published value, set: {lr: 0.03}}
- when: {dataset: seq-digits}
  source: choice
  note: a task has under 100 steps, in which an average at 0.999 hardly leaves the first task
  set: {n_epochs: 5, ema_alpha: 0.8}
