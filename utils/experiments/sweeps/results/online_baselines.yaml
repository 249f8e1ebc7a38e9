# The other methods of Table 5, once each. The costly ones come last.
protocol: online
model: [sgd, lwf, si, der, agem, clser, er_obc, ewc_on, gem, la_maml, vrmcl, ocm, mer]
dataset: seq-cifar10
seed: 0
