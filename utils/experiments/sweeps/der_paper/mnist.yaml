# The MNIST columns of the DER paper (Buzzega et al., NeurIPS 2020), for its three replay methods. It fits a CPU.
model: [er, der, derpp]
dataset: [seq-mnist, perm-mnist, rot-mnist]
buffer_size: [200, 500]
seed: [0, 1, 2, 3, 4]
report:
  rows: [buffer_size, model]
  columns: [dataset]
  metrics: [class_il]
