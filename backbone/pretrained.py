"""The models of timm as backbones: `--backbone timm/NAME`. timm builds, downloads and loads them."""

import difflib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from backbone import register_backbone
from backbone.adapter import Adapted
from backbone.resizing import ResizeAndCrop
from utils.errors import Refusal

PREFIX = "timm/"
MAX_IMAGE_SIZE = 1024
INTERPOLATIONS = ("bicubic", "bilinear")


@register_backbone("timm/NAME")
def timm_model(
    num_classes: int,
    backbone: str,
    image_size: int,
    crop_pct: float,
    interpolation: str,
    input_mean: Sequence[float],
    input_std: Sequence[float],
    timm_args: str | None = None,
    weights_file: str | None = None,
) -> Adapted:
    """A pretrained model of timm, such as timm/resnet18.a1_in1k. A local folder with a config.json works too.

    Args:
        image_size: the side of the net's input (default: the model's own)
        crop_pct: the central share of the image's side that the net sees; 1 is all (default: the model's own)
        interpolation: bicubic or bilinear (default: the model's own)
        input_mean: subtracted from pixels in [0, 1]; one value, or one per channel (default: the model's own)
        input_std: what they are then divided by (default: the model's own)
        timm_args: more arguments for timm.create_model, as JSON
        weights_file: a local file to take the weights from, instead of downloading them
    """
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise ValueError(f"--image_size must be from 1 to {MAX_IMAGE_SIZE}, not {image_size}")
    if not 0.25 <= crop_pct <= 1:
        raise ValueError(f"--crop_pct must be from 0.25 to 1, not {crop_pct}")
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"--interpolation must be {' or '.join(INTERPOLATIONS)}, not {interpolation}")
    if len(input_mean) != 3 or len(input_std) != 3 or min(input_std) <= 0:
        raise ValueError("--input_mean and --input_std take one value or three, and --input_std must be above 0")
    try:  # The weights are loaded later, and not at all when a checkpoint has them.
        body = _create(backbone, image_size, timm_args, num_classes=0)
    except (TypeError, ValueError, AssertionError, KeyError) as error:
        raise Refusal(
            f"{backbone} cannot be built at --image_size {image_size} with --timm_args {timm_args}: {error}"
        ) from error
    resize = ResizeAndCrop(image_size, crop_pct, interpolation, input_mean, input_std)
    return Adapted(body, nn.Linear(body.head_hidden_size, num_classes), resize)


def is_pretrained(backbone: Any) -> bool:
    """Whether a resolved `--backbone` is one of timm's."""
    return isinstance(backbone, str) and backbone.startswith(PREFIX)


def registered_config(backbone: str) -> dict[str, Any]:
    """What timm knows of a model without a download: its input size, its normalisation and where its weights are."""
    timm, name = import_timm(), backbone.removeprefix(PREFIX)
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        close = difflib.get_close_matches(name, [*timm.list_models(), *timm.list_pretrained()], n=1)
        remedy = f"did you mean {PREFIX}{close[0]}?" if close else "timm.list_pretrained() gives the names"
        raise Refusal(f"timm {timm.__version__} has no model {name!r}: {remedy}")
    return config.to_dict()


def downloaded_weights(backbone: str, image_size: int, timm_args: str | None) -> dict[str, Tensor]:
    """The body's published weights, from Hugging Face's cache on this machine or else from its hub."""
    if not registered_config(backbone).keys() & {"url", "hf_hub_id"}:
        raise Refusal(f"timm has no published weights for {backbone}: give your own with --loadcheck FILE")
    try:
        return _body_weights(backbone, image_size, timm_args)
    except RuntimeError as error:
        raise Refusal(f"the published weights of {backbone} cannot be loaded: {_first_cause(error)}") from error
    except Exception as error:  # each HTTP client has errors of its own
        raise Refusal(
            f"the weights of {backbone} are not on this machine, and cannot be downloaded ({type(error).__name__}): "
            "check the connection to huggingface.co, or pass a local copy of the model's folder as --backbone"
        ) from error


def converted_weights(
    weights: Mapping[str, Tensor], source: object, backbone: str, image_size: int, timm_args: str | None
) -> dict[str, Tensor]:
    """The body's weights, out of a state dict of the model with any head or none."""
    heads = registered_config(backbone).get("classifier") or ""
    head = weights.get(f"{heads if isinstance(heads, str) else heads[0]}.weight", ())
    # timm checks every key only if the model has the head of the file.
    overlay = {"state_dict": dict(weights), "num_classes": len(head), "label_offset": 0}
    try:
        return _body_weights(backbone, image_size, timm_args, num_classes=len(head), pretrained_cfg_overlay=overlay)
    except (RuntimeError, ValueError, KeyError, AssertionError) as error:
        raise Refusal(f"{source} does not fit {backbone}: {_first_cause(error)}") from error


def import_timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise Refusal("a pretrained backbone needs the package timm: pip install timm") from error
    return timm


def _create(backbone: str, image_size: int, timm_args: str | None, **options: Any) -> Any:
    extra = json.loads(timm_args or "{}")
    if registered_config(backbone).get("fixed_input_size") or "img_size" in extra:
        options["img_size"] = image_size
    return import_timm().create_model(backbone.removeprefix(PREFIX), **extra | options)


def _body_weights(backbone: str, image_size: int, timm_args: str | None, **options: Any) -> dict[str, Tensor]:
    with torch.random.fork_rng(devices=[]):
        model = _create(backbone, image_size, timm_args, pretrained=True, **options)
    model.reset_classifier(0)
    return dict(model.state_dict())


def _first_cause(error: Exception) -> str:
    """PyTorch lists every wrong entry of a state dict, below a heading."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return f"{lines[min(1, len(lines) - 1)].strip():.240}"
