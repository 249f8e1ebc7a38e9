- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.03, alpha: 0.1, beta: 0.5}
- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: 500, n_tasks: 10}
  set: {lr: 0.03, alpha: 0.1, beta: 0.5}
- when: {dataset: seq-tinyimg}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.03, alpha: 0.1, beta: 1.0}
- {when: {dataset: [seq-cifar10, seq-tinyimg], buffer_size: 500}, source: published, set: {alpha: 0.2, beta: 0.5}}
- when: {dataset: gcil-cifar100}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.1, alpha: 0.2, beta: 0.5}
- {when: {dataset: gcil-cifar100, buffer_size: 500}, source: published, set: {beta: 0.6}}
- {when: {dataset: gcil-cifar100, weight_dist: longtail}, source: published, for: {buffer_size: [200, 500]}, set: {beta: 0.6}}
- {when: {dataset: gcil-cifar100, weight_dist: longtail, buffer_size: 500}, source: published, set: {beta: 0.8}}
- {when: {dataset: seq-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.03, alpha: 0.2, beta: 1, minibatch_size: 128}}
- {when: {dataset: seq-mnist, buffer_size: 500}, source: published, set: {alpha: 1, beta: 0.5, minibatch_size: 10}}
- {when: {dataset: perm-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.1, alpha: 1, beta: 1}}
- {when: {dataset: perm-mnist, buffer_size: 500}, source: published, set: {lr: 0.2, beta: 0.5}}
- {when: {dataset: rot-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.1, alpha: 1, beta: 0.5}}
- {when: {dataset: rot-mnist, buffer_size: 500}, source: published, set: {lr: 0.2, alpha: 0.5, beta: 1}}
