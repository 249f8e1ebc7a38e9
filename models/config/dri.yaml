- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500]}
  set: {n_epochs: 100, lr: 0.1, alpha: 1, beta: 0.4, embedding_dim: 200}
- when: {dataset: [seq-cifar100, seq-tinyimg, gcil-cifar100]}
  source: choice
  note: the values of seq-cifar10
  set: {n_epochs: 100, lr: 0.1}
- {when: {dataset: seq-tinyimg}, source: published, set: {embedding_dim: 512}}
- {when: {dataset: seq-digits}, source: choice, note: a short run, set: {n_epochs: 3, gan_width: 4}}
- {when: {dataset: seq-cifar100}, source: choice, note: the authors' code has no decay, set: {lr_steps: []}}
