# Split CIFAR-100 on a frozen ViT-B/16, in the whole-image view and without normalisation (docs/pretrained.md).
dataset: seq-cifar100
protocol: mammoth
class_order_seed: 1993
backbone: timm/vit_base_patch16_224.augreg_in21k
crop_pct: 1
input_mean: 0
input_std: 1
runs:
  - model: [simplecil, slda, fecam]
  - {model: ranpac, grid: {rp_size: [0, 10000]}}
