- when: {protocol: [paper, mammoth, online]}
  source: choice
  note: the defaults of the authors' code; the paper gives no values
  set: {lr: 0.03, kw: 0.9, op_weight: 0.1, alpha: 0.5}
- when: {dataset: seq-digits}
  source: choice
  note: a task has only 8 or 9 steps
  set: {warmup_iters: 2}
