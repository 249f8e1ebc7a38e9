# Table 5: one pass over the data, with a narrow net.
protocol: online
dataset: [seq-cifar10, seq-cifar100]
buffer_size: 1000
seed: [0, 1, 2]
runs:
  - model: [sgd, lwf, agem, gem, der, derpp, clser, ocm, er_obc, ewc_on, si, la_maml, vrmcl]
  - {model: er, two_passes: 1}  # as in the code behind this table
  - {model: mer, dataset: seq-cifar10}
  - {model: sarl_online}
  - {model: sarl_online, num_filters: 64}  # the width in the authors' code
report:
  rows: [model]
  columns: [dataset]
  metrics: [aaa, class_il]
  names: {class_il: Acc, sarl_online: SARL, sarl_online num_filters=64: SARL (width 64)}
  order: [sgd, lwf, agem, gem, er, der, derpp, clser, ocm, er_obc, ewc_on, si, mer, la_maml, vrmcl, sarl_online]
