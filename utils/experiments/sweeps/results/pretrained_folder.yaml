# SARL, fine-tuned from a pretrained ResNet-18, beside the methods that keep it frozen (docs/pretrained.md).
dataset: seq-folder
data_dir: photos
n_tasks: 5
backbone: timm/resnet18.a1_in1k
crop_pct: 1
seed: [0, 1, 2]
runs:
  - {model: sarl, image_size: 64, n_epochs: 8, warmup_epochs: 1, lr: 0.1}  # lr was chosen with --validation 20
  - {model: [simplecil, slda, fecam, ranpac], grid: {image_size: [64, 224]}}
