- when: {dataset: seq-cifar10}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.1, reg_weight: 0.15, stable_model_update_freq: 0.1, plastic_model_update_freq: 0.3}
- {when: {dataset: seq-cifar10, buffer_size: 500}, source: published, set: {plastic_model_update_freq: 0.9}}
- when: {dataset: seq-cifar100}
  source: choice
  note: as on seq-cifar10
  set: {lr: 0.1, lr_steps: [], reg_weight: 0.15, stable_model_update_freq: 0.1, plastic_model_update_freq: 0.3}
- when: {dataset: seq-cifar100, buffer_size: 500}
  source: choice
  note: as on seq-cifar10
  set: {plastic_model_update_freq: 0.9}
- when: {dataset: seq-tinyimg}
  source: published
  for: {buffer_size: [200, 500]}
  set: {n_epochs: 50, lr: 0.05, reg_weight: 0.1, stable_model_update_freq: 0.04, plastic_model_update_freq: 0.08}
- {when: {dataset: seq-tinyimg, buffer_size: 500}, source: published, set: {stable_model_update_freq: 0.05}}
- when: {dataset: gcil-cifar100}
  source: published
  for: {buffer_size: [200, 500]}
  set: {lr: 0.1, reg_weight: 0.15, stable_model_update_freq: 0.6, plastic_model_update_freq: 0.7}
- when: {dataset: gcil-cifar100, weight_dist: unif, buffer_size: 200}
  source: published
  note: the authors' settings have twice the usual epochs here
  set: {n_epochs: 200}
- when: {dataset: gcil-cifar100, weight_dist: unif, buffer_size: 500}
  source: published
  set: {plastic_model_update_freq: 0.9}
- when: {dataset: gcil-cifar100, weight_dist: longtail}
  source: published
  for: {buffer_size: [200, 500]}
  set: {reg_weight: 0.1}
- {when: {protocol: online}, source: choice, note: no published value, set: {lr: 0.03}}
- when: {protocol: online}
  source: published
  note: as in VR-MCL's code
  set:
    reg_weight: 0.15
    stable_model_update_freq: 0.8
    plastic_model_update_freq: 0.9
    stable_model_alpha: 0.99
    plastic_model_alpha: 0.99
    scored_model: working
- when: {dataset: seq-digits}
  source: choice
  note: a task has under 100 steps, in which an average at 0.999 hardly leaves the first task
  set: {n_epochs: 5, stable_model_alpha: 0.5, plastic_model_alpha: 0.5}
