"""`--freeze`: layers that never change."""

from collections.abc import Sequence

from torch import nn

from backbone.adapter import Adapted, split
from utils.errors import Refusal, suggestion


def freeze(net: nn.Module, last: str, size: Sequence[int], saved: bool = True) -> Adapted:
    """`net` with its layers fixed up to and including `last`, in the order of `print(net)`; `all` leaves the head.

    Their parameters become buffers, so no method can train, decay or average them, and they stay in eval mode.
    Unless `saved`, they are left out of the state dict.
    """
    net = net if isinstance(net, Adapted) else split(net, size)
    layers = list(net.body.named_modules())
    if last != "all":
        inside = [number for number, (name, _) in enumerate(layers) if name and f"{name}.".startswith(f"{last}.")]
        if not inside:
            outer = ["all", *(name for name, _ in net.body.named_children())]
            raise Refusal(f"--freeze {last}: the backbone has no such layer; {suggestion(last, outer)}")
        layers = layers[: inside[-1] + 1]

    for name, layer in layers:
        net.frozen.append(name)
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and not saved:
            layer.track_running_stats = False  # eval mode still uses them, and `load_state_dict` expects no counter
        for key, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            persistent = saved and key not in layer._non_persistent_buffers_set
            delattr(layer, key)
            layer.register_buffer(key, tensor.requires_grad_(False).data, persistent)
            net.frozen.append(f"{name}.{key}".lstrip("."))
    return net.train()
