- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500]}
  set: {n_epochs: 100, batch_size: 512, lr: 0.5, temp: 0.5, current_temp: 0.2, past_temp: 0.01, distill_power: 1}
- when: {dataset: [seq-cifar100, gcil-cifar100]}
  source: choice
  note: the values of seq-cifar10
  set: {n_epochs: 100, batch_size: 512, lr: 0.5}
- when: {dataset: seq-tinyimg}
  source: choice
  note: from third-party scripts
  set: {n_epochs: 50, full_epochs: 50, batch_size: 512, lr: 0.1, current_temp: 0.1, past_temp: 0.1}
- {when: {dataset: seq-tinyimg}, source: published, set: {min_area: 0.1, blur: 0.5}}
- {when: {protocol: online}, source: choice, note: the first task is seen once like the others, set: {start_epoch: 1}}
- when: {dataset: seq-digits}
  source: choice
  note: a short run, with enough steps for the classifier and views that keep a digit whole
  set: {n_epochs: 4, linear_batch_size: 16, min_area: 0.7}
