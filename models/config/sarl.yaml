# The paper's Table 4 and Appendix A. docs/extending.md describes this format.
- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500], protocol: paper}
  set: {n_epochs: 20, lr_steps: [15], kw: 0.8, op_weight: 0.5, alpha: 0.2}
- when: {dataset: seq-cifar100}
  source: published
  for: {buffer_size: [200, 500], protocol: paper}
  set: {n_epochs: 50, lr_steps: [35, 45], kw: 0.9, op_weight: 0.5, alpha: 0.5}
- when: {dataset: seq-cifar100, buffer_size: 500}
  source: published
  for: {protocol: paper}
  set: {alpha: 0.2}
- when: {dataset: seq-tinyimg}
  source: published
  for: {buffer_size: [200, 500], protocol: paper}
  set: {n_epochs: 100, lr_steps: [70, 90], kw: 0.9, op_weight: 0.2, alpha: 0.2}
- when: {dataset: seq-tinyimg, buffer_size: 500}
  source: published
  for: {protocol: paper}
  set: {op_weight: 0.5, alpha: 0.5}
- when: {dataset: gcil-cifar100}
  source: published
  for: {buffer_size: [200, 500], protocol: paper}
  set: {n_epochs: 50, lr_steps: [35, 45], kw: 0.7, op_weight: 0.2, alpha: 0.2}
- when: {dataset: gcil-cifar100, weight_dist: longtail}
  source: published
  for: {buffer_size: [200, 500], protocol: paper}
  set: {alpha: 0.5}
- when: {dataset: [seq-digits, seq-folder]}
  source: choice
  note: the weights of seq-cifar10
  set: {kw: 0.8, op_weight: 0.5, alpha: 0.2}
