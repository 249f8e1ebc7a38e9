"""Whether the accelerator that a machine has can be used with the installed PyTorch, and what to do if not."""

import functools
import os
import re
import subprocess
import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{}"
OLDEST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA


class Card(NamedTuple):
    name: str
    capability: tuple[int, int] | None = None
    driver: int | None = None


def _remedy(card: Card) -> str:
    """The build for CUDA 12.6 runs on compute capabilities 5.0 to 9.0, and that for 13.0 from 7.5 on."""
    if card.capability and card.capability < (5, 0):
        return "no supported version of torch runs on this card"
    cuda, build = (13, "cu130") if card.capability and card.capability >= (10, 0) else (12, "cu126")
    outdated = card.driver and card.driver < OLDEST_DRIVER[cuda]
    update = f"update the driver to version {OLDEST_DRIVER[cuda]} or later, and " if outdated else ""
    return f"{update}run `{INSTALL.format(build)}`"


def why_no_cuda() -> str | None:
    """If the machine has an NVIDIA GPU that torch cannot see: the cause and the remedy."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    complaint = " ".join(str(warning.message) for warning in caught)
    if not (card := _listed_card() or ("too old" in complaint and Card("NVIDIA GPU"))):
        return None
    build = f"torch {torch.__version__}"
    if not torch.version.cuda:
        return f"the {card.name} cannot be used, as {build} was built without CUDA: {_remedy(card)}"
    needed = OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if "too old" in complaint or (card.driver and card.driver < needed):
        return f"the driver of the {card.name} is too old for {build} (CUDA {torch.version.cuda}): {_remedy(card)}"
    cause = complaint.partition(" (Triggered")[0] or "CUDA reports no device"
    return f"the {card.name} cannot be used by {build} ({cause}): check the driver and CUDA_VISIBLE_DEVICES"


def _listed_card() -> Card | None:
    """The first GPU that the driver knows."""
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+)\.(\d+), (\d+)", listing)
    return Card(found[1], (int(found[2]), int(found[3])), int(found[4])) if found else None


def why_not_built_for(device: torch.device) -> str | None:
    """If this build of torch has no code for the GPU: the cause and the remedy."""
    targets = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    built = [(found[1], (int(found[2]), int(found[3]))) for found in targets if found]  # none on ROCm
    own = torch.cuda.get_device_capability(device)
    # Machine code runs on later cards of its generation, and PTX (`compute`) on all later cards.
    if not built or any(level <= own and (kind == "compute" or level[0] == own[0]) for kind, level in built):
        return None
    card = Card(torch.cuda.get_device_name(device), own)
    lacking = f"torch {torch.__version__} has no code for the {card.name} (sm_{own[0]}{own[1]})"
    return f"{lacking}: {_remedy(card)}"


@functools.cache
def why_not_mps() -> str | None:
    """If a training step on Apple's GPU fails, or differs from the CPU's: how."""
    try:
        for (name, expected), found in zip(_trial("cpu").items(), _trial("mps").values(), strict=True):
            if not (error := float((found - expected).norm() / expected.norm())) <= 0.02:
                return f"its {name} differs from the CPU's by {error:.2g}"
    except Exception as error:  # whatever the reason, the CPU works
        return f"{type(error).__name__}: {error}"
    return None


def _trial(device: str) -> dict[str, Tensor]:
    """The operations of a step: drawing from bytes, cropping, convolutions, BatchNorm, k-WTA and the loss."""
    generator = torch.Generator().manual_seed(0)
    shapes = {"convolution": (16, 3, 3, 3), "shortcut": (16, 16, 1, 1), "BatchNorm": (2, 16), "classifier": (4, 16)}
    weights = {name: torch.randn(shape, generator=generator, dtype=torch.float32) for name, shape in shapes.items()}
    weights = {name: values.to(device).requires_grad_() for name, values in weights.items()}
    images = torch.randint(256, (12, 3, 8, 8), generator=generator, dtype=torch.uint8).to(device)
    order = torch.randperm(12, generator=generator).to(device)
    images[order[:2]] = images[order[2:4]]
    x = (images[order] / 255).float().gather(3, (order[:8] % 8).expand(12, 3, 8, 8))
    mean, variance = x.new_zeros(16), x.new_ones(16)
    scale, shift = weights["BatchNorm"]
    x = F.batch_norm(F.conv2d(x, weights["convolution"], padding=1), mean, variance, scale, shift, True)
    x = torch.where(x < x.detach().topk(6, 1).values.amin(1, keepdim=True), 0, x).relu()
    logits = F.linear(F.conv2d(x, weights["shortcut"], stride=2).mean((2, 3)), weights["classifier"])
    F.cross_entropy(logits, order % 4).backward()
    results = {"output": logits, "running variance": variance}
    results |= {f"{name} gradient": values.grad for name, values in weights.items() if values.grad is not None}
    return {name: values.detach().cpu() for name, values in results.items()}
