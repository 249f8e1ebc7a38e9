# Table 6: a ViT-Small trained from scratch.
dataset: [seq-cifar10, seq-cifar100]
buffer_size: [200, 500]
seed: [0, 1, 2]
runs:
  - {model: [er, sarl], backbone: vit_small}
  - {model: sarl, backbone: vit_small_kwta}  # the paper does not say whether its ViT is sparse
report:
  rows: [backbone, buffer_size, model]
  columns: [dataset]
  metrics: [class_il, task_il]
