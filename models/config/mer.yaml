- {source: choice, note: MER sees the stream once, set: {n_epochs: 1}}
- when: {batch_size: 1, protocol: [paper, mammoth, online]}
  source: choice
  note: the draw of the other methods
  set: {minibatch_size: 32}
