"""The vision transformer (Dosovitskiy et al., ICLR 2021), trained from scratch, with GELU or k-WTA in its MLPs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone import MammothBackbone, register_backbone
from backbone.ops import Activation, KWinners, Segments, autocast, by_segment
from backbone.resizing import Resize
from backbone.ResNet18 import as_rgb

SMALL = {"width": 384, "depth": 12, "heads": 6}
MLP_RATIO = 4
DROPOUT = 0.1
MAX_IMAGE_SIZE = 512
MAX_PATCHES = 4096


class GELU(Activation):
    """x·Φ(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x)


class Attention(nn.Module):
    """Multi-head self-attention. To differentiate it twice, choose `torch.nn.attention`'s MATH backend."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class Block(nn.Module):
    """Attention and an MLP, each after a LayerNorm and beside a shortcut."""

    def __init__(self, width: int, heads: int, activation: nn.Module) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, MLP_RATIO * width)
        self.act = activation
        self.fc2 = nn.Linear(MLP_RATIO * width, width)
        self.drop = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attn(self.norm1(x)))
        hidden = self.act(self.fc1(self.norm2(x).flatten(0, 1)))  # one row per token, whose units k-WTA ranks
        return x + self.drop(self.fc2(self.drop(hidden))).view(x.shape)


class VisionTransformer(MammothBackbone):
    """Patches and a class token pass through `block1`, `block2`, …; the features are the class token's."""

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        patch_size: int,
        activation: Callable[[], nn.Module],
        width: int,
        depth: int,
        heads: int,
    ) -> None:
        super().__init__()
        self.num_classes, self.image_size, self.feature_dim = num_classes, image_size, width
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + count_patches(image_size, patch_size), width))
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.patch_embed = nn.Conv2d(3, width, patch_size, patch_size)
        self.drop = nn.Dropout(DROPOUT)
        for number in range(1, depth + 1):
            self.add_module(f"block{number}", Block(width, heads, activation()))
        self.norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, num_classes)

        linears = [module for module in self.modules() if isinstance(module, nn.Linear)]
        for weight in (self.pos_embed, self.cls_token, *(linear.weight for linear in linears)):
            nn.init.trunc_normal_(weight, std=0.02)
        for linear in linears:
            if linear.bias is not None:
                nn.init.zeros_(linear.bias)

    @property
    def resize(self) -> Resize:
        return Resize(self.image_size)

    def forward(
        self, x: Tensor, returnt: str = "out", return_activations: bool = False, segments: Segments = None
    ) -> Any:
        """As a ResNet's, for images of any size. `full` lists the tokens before and after each block.

        No layer of the trunk mixes images, so `segments` make no difference to it.
        """
        if returnt not in ("out", "features", "both", "full", "all"):
            raise ValueError(f"returnt must be out, features, both, full or all, not {returnt!r}")
        x = as_rgb(self.resize(x))
        with autocast(x):
            patches = self.patch_embed(x).flatten(2).transpose(1, 2)
            hidden = self.drop(torch.cat([self.cls_token.expand(len(x), -1, -1), patches], 1) + self.pos_embed)
            tokens = [hidden]
            for block in self.children():
                if isinstance(block, Block):
                    hidden = block(hidden)
                    tokens += [hidden] if returnt == "full" else []
        features = self.norm(hidden[:, 0].to(x.dtype))
        if returnt == "features" and not return_activations:
            return features
        logits = by_segment(self.classifier, features, segments)
        if return_activations:
            return logits, {"feat": features}
        return {"out": logits, "full": (logits, [*tokens, features])}.get(returnt, (logits, features))


def count_patches(image_size: int, patch_size: int) -> int:
    """Refuses sizes that cannot work."""
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise ValueError(f"--image_size must be from 1 to {MAX_IMAGE_SIZE}, not {image_size}")
    if patch_size < 1 or image_size % patch_size:
        raise ValueError(f"--patch_size must be a positive divisor of --image_size {image_size}, not {patch_size}")
    if (patches := (image_size // patch_size) ** 2) > MAX_PATCHES:
        raise ValueError(
            f"--image_size {image_size} has {patches:,} patches of --patch_size {patch_size}, and the limit is "
            f"{MAX_PATCHES:,}: raise --patch_size"
        )
    return patches


@register_backbone("vit_small")
def vit_small(num_classes: int, image_size: int = 224, patch_size: int = 16) -> VisionTransformer:
    """ViT-Small with GELU, not pretrained.

    Args:
        image_size: the side that images are resized to
        patch_size: the side of a patch, which must divide --image_size
    """
    return VisionTransformer(num_classes, image_size, patch_size, GELU, **SMALL)


@register_backbone("vit_small_kwta")
def vit_small_kwta(
    num_classes: int, image_size: int = 224, patch_size: int = 16, kw: float = 0.9, kw_relu: bool = False
) -> VisionTransformer:
    """ViT-Small with k-WTA in place of GELU, not pretrained.

    Args:
        image_size: the side that images are resized to
        patch_size: the side of a patch, which must divide --image_size
        kw: the share of a token's hidden units that stay active in each MLP; 1 means GELU
        kw_relu: whether negative winners become 0 too
    """
    units = MLP_RATIO * SMALL["width"]
    if not 0 < kw <= 1 or round(units * kw) < 1:
        raise ValueError(f"--kw is a share of at most 1 that leaves a winner among {units} units, not {kw}")
    activation = GELU if kw == 1 else lambda: KWinners(kw, bool(kw_relu))
    return VisionTransformer(num_classes, image_size, patch_size, activation, **SMALL)
