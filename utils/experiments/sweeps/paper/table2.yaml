# Table 2: generalised class-incremental learning, with uniform and long-tailed classes.
model: [joint, sgd, er, derpp, clser, scommer, sarl]
dataset: gcil-cifar100
buffer_size: [200, 500]
seed: [0, 1, 2]
grid: {weight_dist: [unif, longtail]}
report:
  rows: [weight_dist, buffer_size]
  columns: [model]
  metrics: [class_il]
  names: {class_il: Accuracy on GCIL-CIFAR100}
