- {source: choice, note: MER sees the stream once, set: {n_epochs: 1}}
- when: {batch_size: 1, protocol: [paper, mammoth, online]}
  source: choice
  note: the draw of the other methods
  set: {minibatch_size: 32}
- when: {dataset: seq-digits, batch_size: 1}
  source: choice
  note: 5 steps per image rather than 33, for a short run
  set: {minibatch_size: 4}
