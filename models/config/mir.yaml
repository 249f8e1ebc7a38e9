- when: {dataset: [seq-cifar10, seq-cifar100, seq-tinyimg, gcil-cifar100], protocol: [paper, mammoth, online]}
  source: published
  for: {dataset: seq-cifar10, protocol: online, buffer_size: [200, 500, 1000], batch_size: 10}
  set: {lr: 0.1, subsample: 50}
- when: {dataset: [seq-mnist, perm-mnist, rot-mnist]}
  source: choice
  note: the batches and the rate of the authors' Split MNIST
  set: {lr: 0.1, subsample: 50, minibatch_size: 10}
