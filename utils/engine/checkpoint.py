"""Checkpoint files. They hold tensors and plain values, and are read without running code. See docs/runs.md."""

import hashlib
import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from utils.atomic import replacing
from utils.errors import Refusal

FORMAT = 1
CHECKPOINT_FILE = "checkpoint.pt"
REQUIRED = ("model", "state", "position", "random", "result")
# Second names that older Mammoth versions give to the same weights, and the unused buffers of the SARL release.
REDUNDANT_KEY = re.compile(r"^_features\.|\.kw\d\.(boost_strength|duty_cycle)$")

Checkpoint = dict[str, Any]


def write_checkpoint(checkpoint: Checkpoint, *paths: Path) -> None:
    content = io.BytesIO()  # torch.save would hide a full disk behind an error of its own
    torch.save({"format": FORMAT, **checkpoint}, content)
    for path in paths:
        with replacing(path) as file:
            file.write(content.getbuffer())


def read_tensors(path: Path) -> dict[str, Any]:
    """The content of a file of `torch.save` or of safetensors, on the CPU."""
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if file.read(9)[8:] == b"{":  # the length of a JSON header, and then the header
                return safetensors.torch.load_file(path)
            if zipfile.is_zipfile(file) and (entry := zipfile.ZipFile(file).testzip()):
                raise Refusal(f"{path} is damaged: the checksum of its entry {entry} is wrong")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Refusal:
        raise
    except pickle.UnpicklingError as error:
        raise Refusal(f"{path} is not a file of tensors and plain values; anything else could run code") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}") from error
    except Exception as error:  # a cut or foreign file fails in many ways
        raise Refusal(f"{path} is truncated, or is not a checkpoint ({type(error).__name__})") from error
    if not isinstance(content, dict):
        raise Refusal(f"{path} is not a checkpoint: it holds a {type(content).__name__}")
    return content


def is_checkpoint(content: Mapping[str, Any]) -> bool:
    """Whether a file is ours, rather than only weights."""
    return "format" in content


def verified(content: dict[str, Any], path: Path) -> Checkpoint:
    if not isinstance(content.get("format"), int):
        raise Refusal(f"{path} is not a sarl checkpoint: it has no format number. --loadcheck takes bare weights")
    if content["format"] > FORMAT:
        raise Refusal(f"{path} has format {content['format']}, and this release reads up to {FORMAT}; upgrade sarl")
    if missing := [key for key in REQUIRED if not isinstance(content.get(key), dict)]:
        raise Refusal(f"{path} is not a whole checkpoint: it lacks {', '.join(missing)}")
    return content


def read_checkpoint(path: Path) -> Checkpoint:
    """A checkpoint of ours; a run's folder stands for the one in it."""
    path = path / CHECKPOINT_FILE if path.is_dir() else path
    return verified(read_tensors(path), path)


def backbone_weights(content: Mapping[str, Any], path: Path) -> dict[str, Tensor]:
    """A backbone's state dict, out of a bare one or a checkpoint of ours or Mammoth's."""
    entries = next((content[key] for key in ("model", "state_dict") if isinstance(content.get(key), dict)), content)
    weights = {str(key).replace("module.", ""): value for key, value in entries.items() if isinstance(value, Tensor)}
    weights = {key[4:]: value for key, value in weights.items() if key.startswith("net.")} or weights
    if not weights:
        raise Refusal(f"{path} holds no weights")
    return {re.sub(r"^linear\.", "classifier.", k): v for k, v in weights.items() if not REDUNDANT_KEY.search(k)}


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    """A name for these weights, whatever file they came in."""
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(weights[key].detach().cpu().double().contiguous().flatten().numpy().data)
    return digest.hexdigest()[:16]


def load_weights(net: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """Refuses weights that are not exactly this net's."""
    own = {key: list(value.shape) for key, value in net.state_dict().items() if "num_batches_tracked" not in key}
    other = {key: list(value.shape) for key, value in weights.items() if "num_batches_tracked" not in key}
    if wrong := [key for key in own | other if own.get(key) != other.get(key)]:
        raise Refusal(
            f"{path} does not fit the backbone: {wrong[0]} is {other.get(wrong[0], 'absent')} in the file and "
            f"{own.get(wrong[0], 'absent')} in the net ({len(wrong)} such entries); check --backbone and its flags"
        )
    net.load_state_dict(weights, strict=False)
