- when: {protocol: [paper, mammoth, online]}
  source: choice
  note: the values of VR-MCL
  set: {lr: 0.25, alpha_init: 0.1}
- when: {dataset: seq-digits}
  source: choice
  note: a short run, with an inner step that does not overshoot; chosen on the validation split
  set: {n_epochs: 2, inner_batch_size: 16, alpha_init: 0.02, grad_clip_norm: 5, lr: 0.01}
