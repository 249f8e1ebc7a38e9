- {when: {dataset: seq-cifar10}, source: published, set: {lr: 0.01, alpha: 3, wd_reg: 0.0005}}
- when: {dataset: seq-cifar10, protocol: mammoth}
  source: published
  note: today's Mammoth
  set: {lr: 0.03, alpha: 0.5, wd_reg: 0}
- {when: {dataset: seq-cifar100}, source: published, for: {n_tasks: 10}, set: {lr: 0.03, alpha: 0.5, wd_reg: 0, optim_wd: 0.0005}}
- {when: {dataset: seq-tinyimg}, source: published, set: {lr: 0.01, alpha: 1, wd_reg: 0.0005}}
- {when: {protocol: online}, source: choice, note: no published value, set: {lr: 0.03, alpha: 3, wd_reg: 0.0005}}
- {when: {dataset: seq-mnist}, source: published, set: {lr: 0.03, alpha: 1, softmax_temp: 2, wd_reg: 0.0005}}
