"""Any module that ends in a linear layer, as a backbone."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from backbone import MammothBackbone
from backbone.ops import autocast
from backbone.resizing import Resize
from utils.errors import Refusal

USUAL_SIZES = ((32, 32), (224, 224))  # tried in turn when neither the module nor the caller gives a size


class Adapted(MammothBackbone):
    """`classifier(body(resize(x)))`, where `body` gives one feature vector per image."""

    def __init__(self, body: nn.Module, classifier: nn.Linear, resize: Resize | None = None, channels: int = 3) -> None:
        super().__init__()
        self.body, self.classifier, self.feature_dim = body, classifier, classifier.in_features
        self.resize, self.channels = resize, channels
        self.channels_last = not any(map(_breaks_in_channels_last, body.modules()))
        self.frozen: list[str] = []  # the body's layers and tensors that `backbone.freezing` has fixed, by name
        self.cache: Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor] | None = None  # stands in for `extract`

    def forward(self, x: Tensor, returnt: str = "out", return_activations: bool = False) -> Any:
        """Logits (`out`), `features`, `both` (or `all`), or logits and a list that holds only the features (`full`)."""
        if returnt not in ("out", "features", "both", "full", "all"):
            raise ValueError(f"returnt must be out, features, both, full or all, not {returnt!r}")
        features = self.cache(x, self.extract) if self.cache else self.extract(x)
        if returnt == "features" and not return_activations:
            return features
        logits = self.classifier(features)
        if return_activations:
            return logits, {"feat": features}
        return {"out": logits, "full": (logits, [features])}.get(returnt, (logits, features))

    def extract(self, x: Tensor) -> Tensor:
        """The features, computed by the body."""
        x = (self.resize(x) if self.resize else x).expand(-1, self.channels, -1, -1)  # grey may have to become RGB
        with autocast(x):
            features = self.body(x if self.channels_last else x.contiguous())
        if not isinstance(features, Tensor):
            raise Refusal(
                f"{type(self.body).__name__} returns several outputs in training: turn its auxiliary heads off"
            )
        return features.to(x.dtype)

    def frozen_tensors(self) -> dict[str, Tensor]:
        """The weights and statistics that never change, by their names in the body."""
        names = set(self.frozen)
        return {name: tensor for name, tensor in self.body.named_buffers() if name in names}

    def train(self, mode: bool = True) -> "Adapted":
        """Frozen layers stay in eval mode."""
        super().train(mode)
        names = set(self.frozen)
        for name, module in self.body.named_modules():
            module.training = module.training and name not in names
        return self

    def to(self, *args: Any, **kwargs: Any) -> "Adapted":
        if not self.channels_last and "memory_format" in kwargs:
            kwargs["memory_format"] = torch.contiguous_format
        return super().to(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Adapted":
        """A copy shares the frozen tensors, and the layer factories, which a checkpoint could not make again."""
        attributes = [value for module in self.body.modules() for value in vars(module).values()]
        for shared in (*self.frozen_tensors().values(), *filter(_is_layer_factory, attributes)):
            memo.setdefault(id(shared), shared)
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(vars(self), memo))
        return twin


def adapt(module: nn.Module, num_classes: int, size: Sequence[int] | None = None) -> MammothBackbone:
    """A copy of `module` with `num_classes` outputs. Its last layer is kept if it has that many, and else made anew.

    `size` is the images' (height, width), or (channels, height, width) if they are not RGB. A module that states its
    own input size, as torchvision's and timm's transformers do, gets them resized.
    """
    if not isinstance(module, nn.Module):
        raise Refusal(f"a backbone is a name or a torch.nn.Module, not a {type(module).__name__}")
    net = copy.deepcopy(module).to(torch.get_default_dtype())
    if not (isinstance(net, MammothBackbone) and isinstance(getattr(net, "classifier", None), nn.Linear)):
        net = split(net, size)
    head: Any = net.classifier
    if head.out_features != num_classes:
        net.classifier = nn.Linear(head.in_features, num_classes, head.bias is not None, head.weight.device)
    net.feature_dim = head.in_features
    return net.train()


def split(module: nn.Module, size: Sequence[int] | None = None) -> Adapted:
    """Take the linear layer that runs last out of `module`, which becomes the body. It is found by a trial pass."""
    name, side = type(module).__name__, _stated_side(module)
    problem = f"{name} cannot be a backbone, whose output must come straight from a final nn.Linear"
    if not any(isinstance(layer, nn.Linear) for layer in module.modules()):
        raise Refusal(f"{problem}: it has none. Wrap it, as in nn.Sequential(module, nn.Flatten(), nn.Linear(...))")
    channels, sizes = (3, *(size or (0, 0)))[-3], [(side, side)] if side else [size[-2:]] if size else USUAL_SIZES
    images, output, last = _trial(module.eval(), [(count, *each) for count in sorted({channels, 3}) for each in sizes])
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(images):
        found = f"the shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise Refusal(f"{problem}: for {len(images)} images it returns {found}, not one row of logits for each")
    if not last or not _same(output, last[2]):
        raise Refusal(f"{problem}: remove what follows that layer, such as a softmax")

    head, features, _ = last
    for path in [path for path, layer in module.named_modules(remove_duplicate=False) if layer is head]:
        module.set_submodule(path, nn.Identity())
    if not _same(_attempt(module, images), features):
        raise Refusal(f"{problem}: its last linear layer is also used in another way")
    net = Adapted(module, head, Resize(side) if side else None, images.shape[1])
    if net.channels_last:  # which is faster, but fails where the module calls `view` on a feature map
        net.to(memory_format=torch.channels_last)
        net.channels_last = _attempt(module, images.contiguous(memory_format=torch.channels_last)) is not None
    return net.to(memory_format=torch.contiguous_format).train()


def _stated_side(module: nn.Module) -> int | None:
    """The only input size that a transformer of torchvision or timm accepts."""
    side = getattr(module, "image_size", None) or getattr(getattr(module, "patch_embed", None), "img_size", None)
    side = side[0] if isinstance(side, tuple) and len(set(side)) == 1 else side
    return side if isinstance(side, int) else None


def _trial(module: nn.Module, shapes: Sequence[Sequence[int]]) -> tuple[Tensor, Any, list[Any]]:
    """Two random images of the first shape that works, their output, and the last linear [layer, input, output]."""
    last: list[Any] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        last[:] = layer, inputs[0].clone(), output.clone()

    with ExitStack() as hooks, torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(note))
        for shape in shapes:
            images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0), device="cpu")
            images = images.to(next(module.parameters()).device)
            try:
                return images, module(images), last
            except (RuntimeError, AssertionError, ValueError, TypeError) as error:
                failure = error
    tried = " or ".join("×".join(map(str, shape)) for shape in shapes)
    reason = " ".join(str(failure).split())
    raise Refusal(f"{type(module).__name__} fails on a batch of images of the shape {tried}: {reason}") from failure


@torch.no_grad()
def _attempt(module: nn.Module, images: Tensor) -> Tensor | None:
    try:
        return module(images)
    except (RuntimeError, AttributeError):
        return None


def _same(first: Tensor | None, second: Tensor) -> bool:
    return first is not None and first.shape == second.shape and (first.is_meta or torch.allclose(first, second))


def _is_layer_factory(value: Any) -> bool:
    """As in `partial(nn.LayerNorm, eps=1e-6)`."""
    if not isinstance(value, partial):
        return False
    held = (getattr(value.func, "__self__", value.func), *value.args, *value.keywords.values())
    return not any(isinstance(each, nn.Module | Tensor) for each in held)


def _breaks_in_channels_last(layer: nn.Module) -> bool:
    """In oneDNN, the backward pass of a narrow, strided 1×1 convolution corrupts memory."""
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels % 16 != 0
