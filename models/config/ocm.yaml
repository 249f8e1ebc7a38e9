- when: {protocol: [paper, mammoth, online]}
  source: published
  for: {protocol: online, batch_size: 10, num_filters: 64}
  set: {optimizer: adam, lr: 0.001, optim_wd: 0.0001, minibatch_size: 64}
- when: {dataset: seq-cifar10, protocol: [paper, mammoth, online]}
  source: published
  for: {protocol: online, batch_size: 10, num_filters: 64}
  set: {similarity_scale: 0.5}
