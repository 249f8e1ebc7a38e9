"""ResNet-18 with k-winners-take-all in place of its blocks' ReLUs: the backbone of SARL."""

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from backbone import register_backbone
from backbone.ops import Activation, KWinners, ReLU
from backbone.ResNet18 import ResNet
from utils.flag_types import boolean

# Mammoth reads a flag by calling its parameter's annotation on the text, and `bool("0")` is true.
if TYPE_CHECKING:
    PerStage = Sequence
    Switch = bool
else:
    Switch = boolean

    class PerStage(tuple):
        """Reads `0.8` or `0.8,0.8,0.9,0.9`."""

        def __new__(cls, text: object) -> Any:
            return ast.literal_eval(str(text))


def per_stage(flag: str, values: Any) -> list[Any]:
    """A scalar, one value or four, as one value for each of the four stages."""
    values = list(values) if isinstance(values, Sequence) else [values]
    if len(values) not in (1, 4):
        raise ValueError(f"--{flag} takes one value, or four (one per stage), not {len(values)}")
    return values * (4 // len(values))


@register_backbone("resnet18_kwta")
def resnet18_kwta(
    num_classes: int,
    num_filters: int = 64,
    kw: PerStage[float] = (0.9,),
    apply_kw: PerStage[bool] = (True,),
    kw_relu: Switch = True,
    kw_local: Switch = True,
) -> ResNet:
    """ResNet-18 with k-WTA. The stem keeps its ReLU.

    Args:
        num_filters: the width of the first stage; each later one doubles it
        kw: the share of units that may stay active; one value, or one per stage
        apply_kw: whether to use k-WTA rather than ReLU; one value, or one per stage
        kw_relu: whether negative winners become 0 too
        kw_local: whether the channels of each pixel compete, rather than all units of an image
    """
    shares, sparse = per_stage("kw", kw), per_stage("apply_kw", apply_kw)

    def activation(stage: int, _block: int, _position: int, channels: int) -> Activation:
        if not sparse[stage]:
            return ReLU()
        if not 0 < shares[stage] <= 1:
            raise ValueError(f"--kw is a share, above 0 and at most 1, not {shares[stage]}")
        winners = KWinners(shares[stage], bool(kw_relu), bool(kw_local))
        if kw_local:
            winners.k(channels)  # refuses now what the first pass would refuse
        return winners

    return ResNet(num_classes, num_filters, activation)
