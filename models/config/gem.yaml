- {when: {dataset: seq-cifar10}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.03, gamma: 0.5}}
- when: {dataset: [seq-cifar100, seq-tinyimg, gcil-cifar100]}
  source: choice
  note: as on seq-cifar10
  set: {lr: 0.03, gamma: 0.5}
- {when: {protocol: online}, source: choice, note: no published value, set: {lr: 0.03, gamma: 0.5}}
- when: {protocol: online}
  source: published
  note: as in VR-MCL's code
  set: {seen_classes_only: 1, one_batch_per_task: 1}
- {when: {dataset: seq-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.01, gamma: 1}}
- {when: {dataset: seq-mnist, buffer_size: 500}, source: published, set: {lr: 0.03, gamma: 0.5}}
- {when: {dataset: perm-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.1, gamma: 0.5}}
- {when: {dataset: rot-mnist}, source: published, for: {buffer_size: [200, 500]}, set: {lr: 0.01, gamma: 0.5}}
