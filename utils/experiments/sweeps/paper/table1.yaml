# Table 1: Class-IL and Task-IL on the three sequential benchmarks.
dataset: [seq-cifar10, seq-cifar100, seq-tinyimg]
buffer_size: [200, 500]
seed: [0, 1, 2]
runs:
  - model: [joint, sgd, er, fdr, derpp, er_ace, gcr, co2l, clser, scommer, sarl]
  - {model: dri, dataset: [seq-cifar10, seq-tinyimg]}
report:
  rows: [buffer_size, model]
  columns: [dataset]
  metrics: [class_il, task_il]
