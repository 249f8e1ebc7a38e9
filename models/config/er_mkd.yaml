- when: {protocol: [paper, mammoth, online]}
  source: published
  for: {protocol: online, dataset: [seq-cifar10, seq-cifar100]}
  set: {optimizer: adam, lr: 0.0005, batch_size: 10, minibatch_size: 64}
- when: {protocol: online}
  source: published
  for: {dataset: [seq-cifar10, seq-cifar100]}
  set: {num_filters: 64, permute_classes: 1}
