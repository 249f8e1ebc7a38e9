"""A run's starting net: which pretrained model the flags name, its weights, and the layers that stay frozen."""

import functools
import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from backbone import BACKBONES, backbone_options
from backbone import pretrained as timm_models
from backbone.adapter import Adapted
from backbone.freezing import freeze
from backbone.pretrained import INTERPOLATIONS, PREFIX, is_pretrained
from backbone.resizing import Resize, resize_inputs
from datasets.utils.continual_dataset import NORMALISATIONS, ContinualDataset
from datasets.utils.image_folder import MAX_IMAGE_SIZE
from utils.args import feature
from utils.engine import checkpoint as files
from utils.engine.feature_cache import FeatureCache
from utils.engine.state import StateKeeper
from utils.errors import Refusal

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "*.safetensors", "*.pth")  # in order of preference
BODY = "body."  # how the keys of our own exported weights begin


def registered_name(name: Any) -> Any:
    """The name under which a `--backbone` is found: a local model is one of timm's."""
    return PREFIX if _is_local(name) else name


def _is_local(name: Any) -> bool:
    if not isinstance(name, str):
        return False
    path = Path(name).expanduser()
    if is_pretrained(name) or (path.name == name and path.suffix not in (".safetensors", ".bin", ".pth")):
        return (path / "config.json").is_file() and name not in BACKBONES.names()
    return True


def pretrained_settings(name: Any, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the timm backbone `name` decides, with `given` already applied; nothing for another backbone.

    A local folder or file becomes a name and a `weights_file`, so the run's id does not depend on where it lies.
    """
    if _is_local(name):
        settings, config = _local_model(Path(name).expanduser().absolute())
    elif is_pretrained(name):
        settings, config = {"backbone": name}, timm_models.registered_config(name)
    else:
        return {}

    settings |= {
        "image_size": config["input_size"][-1],
        "crop_pct": min(float(config["crop_pct"]), 1.0),
        "interpolation": config["interpolation"] if config["interpolation"] in INTERPOLATIONS else "bicubic",
        "normalisation": "own",
    }
    named = NORMALISATIONS.get(given.get("normalisation", "own"))
    settings["input_mean"], settings["input_std"] = named or (config["mean"], config["std"])
    settings |= {flag: given[flag] for flag in (*settings, "weights_file") if flag in given and flag != "backbone"}
    for flag in ("input_mean", "input_std"):
        settings[flag] = [float(value) for value in settings[flag]] * (3 if len(settings[flag]) == 1 else 1)
    if named and (tuple(settings["input_mean"]), tuple(settings["input_std"])) != named:
        raise Refusal("give either --normalisation or --input_mean and --input_std")
    if "stored_size" in values and "stored_size" not in given and settings["crop_pct"] > 0:
        settings["stored_size"] = min(int(settings["image_size"] / settings["crop_pct"]), MAX_IMAGE_SIZE)
    if values.get("loadcheck") and _holds_timm_weights(Path(values["loadcheck"]).expanduser()):
        settings |= {"weights_file": values["loadcheck"], "loadcheck": None}
    if settings.get("weights_file"):
        settings["weights_file"] = str(Path(settings["weights_file"]).expanduser().absolute())
    return settings


def _local_model(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flags and the timm configuration of a model's folder, or of a weights file in it."""
    if not path.exists():
        raise Refusal(f"--backbone {path} does not exist; a model of timm is named as in {PREFIX}resnet18.a1_in1k")
    folder = path if path.is_dir() else path.parent
    try:
        content = json.loads((folder / "config.json").read_bytes())
        name, own = PREFIX + content["architecture"], dict(content.get("pretrained_cfg", content))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Refusal(
            f"{folder} has no readable config.json of timm, with an `architecture`: "
            f"name the model instead, as in --backbone {PREFIX}resnet18.a1_in1k --loadcheck FILE"
        ) from error
    if timm_models.import_timm().is_model_pretrained(tagged := f"{content['architecture']}.{own.get('tag')}"):
        name = PREFIX + tagged
    settings = {"backbone": name, "weights_file": _weights_in(folder) if path.is_dir() else path}
    if content.get("model_args"):
        settings["timm_args"] = json.dumps(content["model_args"], sort_keys=True)
    return settings, timm_models.registered_config(name) | {key: value for key, value in own.items() if value}


def _weights_in(folder: Path) -> Path:
    found = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])
    if len(found) != 1:
        raise Refusal(f"{folder} holds {len(found)} weights files, not one: give the file itself as --backbone")
    return found[0]


@functools.lru_cache(1)
def _is_timm_state_dict(path: Path, _stamp: object) -> bool:
    content = files.read_tensors(path)
    return not (files.is_checkpoint(content) or _is_ours(files.backbone_weights(content, path)))


def _holds_timm_weights(path: Path) -> bool:
    return path.is_file() and _is_timm_state_dict(path, _stamp(path))


def _is_ours(weights: Mapping[str, Tensor]) -> bool:
    return all(key.startswith((BODY, "classifier.")) for key in weights)


def _stamp(path: Path) -> object:
    """What changes when a file does."""
    return (path.stat().st_size, path.stat().st_ctime_ns) if path.exists() else None


@functools.lru_cache(1)
def _load(
    name: str, size: int, timm_args: str | None, file: str | None, _stamp: object
) -> tuple[dict[str, Tensor], str]:
    if file:
        stored = files.backbone_weights(files.read_tensors(Path(file)), Path(file))
        weights = timm_models.converted_weights(stored, file, name, size, timm_args)
    else:
        weights = timm_models.downloaded_weights(name, size, timm_args)
    weights = {key: value.float() if value.is_floating_point() else value for key, value in weights.items()}
    return weights, files.weights_digest(weights)


def pretrained_weights(args: Namespace) -> dict[str, Tensor]:
    """The weights of a timm backbone's body; none for another. This sets `backbone_hash`, which a run's id needs."""
    if not is_pretrained(args.backbone):
        return {}
    file = args.weights_file
    weights, digest = _load(args.backbone, args.image_size, args.timm_args, file, file and _stamp(Path(file)))
    if vars(args).setdefault("backbone_hash", digest) != digest:
        raise Refusal(
            f"the weights of {file or args.backbone} ({digest}) are not those that this run started from "
            f"({args.backbone_hash}), and its checkpoint leaves frozen layers out: put the earlier weights back"
        )
    return weights


def starting_net(
    net: nn.Module, args: Namespace, dataset: ContinualDataset, weights: Mapping[str, Tensor] | None, restoring: bool
) -> nn.Module:
    """A new backbone with its initial weights, input size and frozen layers. `weights` are those of `--loadcheck`.

    When `restoring`, a checkpoint will be put in, so only what that leaves out is loaded.
    """
    if is_pretrained(args.backbone) and (not restoring or _frozen_is_left_out(args)):
        own = net.state_dict()
        body = {BODY + key: value for key, value in pretrained_weights(args).items() if BODY + key in own}
        head = {key: value for key, value in own.items() if not key.startswith(BODY)}
        files.load_weights(net, body | head | dict(weights or {}), Path(args.loadcheck if weights else args.backbone))
    elif weights:
        files.load_weights(net, weights, Path(args.loadcheck))
    if "image_size" in backbone_options(args.backbone) and args.image_size:
        if isinstance(net, Adapted):
            net.resize = net.resize or Resize(args.image_size)
        resize_inputs(net, args.image_size)
    if last := feature(args, "freeze"):
        net = freeze(net, last, (len(dataset.layout.mean), *dataset.SIZE), saved=not _frozen_is_left_out(args))
        if has_fixed_features(args):
            net.cache = FeatureCache(dataset.layout.mean, dataset.layout.std)
    return net


def has_fixed_features(args: Namespace) -> bool:
    """Whether an image has the same features throughout a run, so that they can be cached."""
    return feature(args, "freeze") == "all" and not args.augment


def leave_out_frozen(keeper: StateKeeper, net: Any, args: Namespace) -> None:
    """Keep frozen pretrained weights out of checkpoints. Other frozen weights stay in, having no other home."""
    if _frozen_is_left_out(args):
        keeper.anchor("frozen", None, **{BODY + name: tensor for name, tensor in net.frozen_tensors().items()})


def _frozen_is_left_out(args: Namespace) -> bool:
    return bool(feature(args, "freeze") and is_pretrained(args.backbone) and not args.initial_weights)
