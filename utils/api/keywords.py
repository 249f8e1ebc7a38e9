"""Keywords and objects, as the words of a command line."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from backbone.adapter import adapt
from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from utils.compat import catalogue
from utils.engine.checkpoint import weights_digest
from utils.errors import Refusal
from utils.experiments.supplied import SuppliedData

from .data import Data

KINDS = ("model", "dataset", "backbone")


def plain(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords with lists for all sequences, and a word for each method, dataset or backbone that is an object."""
    if "help" in keywords:
        raise Refusal("`sarl --help` on the command line lists the flags, which are the keywords")
    values = {name: _listed(value) for name, value in keywords.items()}
    for kind in values.keys() & KINDS:
        things = values[kind]
        values[kind] = [word_for(kind, each) for each in things] if isinstance(things, list) else word_for(kind, things)
    return values


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [*map(_listed, value)] if isinstance(value, list | tuple | range) else value


def is_object(value: Any) -> bool:
    """Whether no command line could name it, or one of a list."""
    if isinstance(value, list | tuple):
        return any(map(is_object, value))
    return isinstance(value, Data) or callable(value)


def word_for(kind: str, thing: Any) -> Any:
    if not is_object(thing):
        return thing
    if kind == "dataset" and isinstance(thing, Data):
        return SuppliedData.NAME
    if kind == "backbone" and not isinstance(thing, Data):
        weights = {"initial_weights": weights_digest(thing.state_dict())} if isinstance(thing, nn.Module) else {}
        return catalogue.offer(kind, thing, _factory(thing), **weights)
    base = {"model": ContinualModel, "dataset": ContinualDataset}.get(kind)
    if not (base and isinstance(thing, type) and issubclass(thing, base)):
        expected = {"model": "a subclass of sarl.ContinualModel", "dataset": "sarl.Data(...)"}.get(kind, "an nn.Module")
        raise Refusal(f"{kind}= takes a name or {expected}, not {thing!r:.80}")
    return catalogue.offer(kind, thing)


def _factory(thing: Any) -> Any:
    """A net is copied with its weights. A class or a function is called for each run, under the run's seed."""

    def backbone(num_classes: int, input_shape: tuple[int, ...]) -> nn.Module:
        if isinstance(thing, nn.Module):
            return adapt(thing, num_classes, input_shape[1:])
        takes_count = "num_classes" in inspect.signature(thing).parameters
        return adapt(thing(num_classes=num_classes) if takes_count else thing(), num_classes, input_shape[1:])

    return backbone
