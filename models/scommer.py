"""SCoMMER (Sarfraz et al., AAAI 2023): sparse codes, a dropout that ties channels to classes, and a slow average."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import passes
from backbone.ResNet18 import ResNet
from backbone.ResNet18_kwta import per_stage
from models.utils.moving_average import averaged_copy, update_average
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import non_negative_float, non_negative_int, probability, share

SPARE_CHANNELS = 1.1  # heterogeneous dropout keeps this many channels for each that can win


class Scommer(RehearsalModel):
    """Sparse Coding in a Dual Memory System (Sarfraz et al., AAAI 2023).

    Cost: two passes of the working net, and one without gradient of its moving average.

    Scored: the moving average.

    Verified: both nets, the activity counts and the dropout probabilities agree with the authors' code to 1e-14 in
    float64, on a small problem of three tasks with the same random draws. Steps and a task's end are also tested
    against a slow, literal version of the algorithm.

    Choices:
    - Dropout acts on the last stage only, as in all of the authors' settings. Their commands give one `--dropout_alpha`
      and `--classwise_dropout_alpha` per stage; we use the last.
    - `--dropout_warmup` is their 30 epochs if a task has 50 or more, and otherwise three fifths of `--n_epochs`.
    - Channels that tie with the last winner all stay active, as in every k-WTA here. In the authors' code they are all
      zeroed, and `--kw 1` fails.
    - In other ResNets the dropout also comes before the last activation; in other backbones it acts on the features. If
      there is no k-WTA at that point, heterogeneous dropout keeps every channel, and only semantic dropout has an
      effect.
    """

    NAME = "scommer"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add, weight = RehearsalModel.get_parser(parser).add_argument, non_negative_float
        parser.set_defaults(backbone="resnet18_channel_kwta")
        add("--reg_weight", type=weight, default=0.15, help="weight of the loss on the average's logits")
        add("--ema_update_freq", type=share, default=0.5, help="chance of an update of the average per step")
        add("--ema_alpha", type=probability, default=0.999, help="decay of the average")
        add("--dropout_alpha", type=weight, nargs="+", default=[5.0], help="strength of heterogeneous dropout")
        add("--classwise_dropout_alpha", type=weight, nargs="+", default=[2.0], help="strength of semantic dropout")
        add("--dropout_warmup", type=non_negative_int, help="epochs before semantic dropout (default: 30 of 50)")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        for flag in ("dropout_alpha", "classwise_dropout_alpha"):
            setattr(args, flag, per_stage(flag, getattr(args, flag))[-1:])
        if args.dropout_warmup is None:
            args.dropout_warmup = min(30, args.n_epochs * 3 // 5)
        elif args.dropout_warmup >= args.n_epochs:
            yield (
                f"with --dropout_warmup {args.dropout_warmup} and --n_epochs {args.n_epochs}, semantic dropout "
                "is never on for a task's new classes"
            )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ema_model = averaged_copy(self.net)
        channels, winning = self.net.feature_dim, getattr(self.last_activation(), "share", 1)
        self.n_kept = min(int(winning * SPARE_CHANNELS * channels), channels)
        with torch.device(self.device):
            self.step = torch.zeros((), dtype=torch.long)
            self.counts = torch.zeros(self.num_classes, channels, dtype=torch.long)  # of active channels, per class
            self.semantic = torch.zeros(self.num_classes, channels)  # the chance that a class keeps a channel
            self.heterogeneous = torch.zeros(channels)  # a channel's weight in the draw for the other classes
        self.heterogeneous[: self.n_kept] = 1

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args, kept, terms = self.args, self.kept_channels(labels), {}
        if self.buffer.is_empty():
            (features,) = self.features_with_dropout(kept, inputs)
        else:
            old_inputs, old_labels = self.replay()
            all_kept = kept.new_ones(len(old_inputs), kept.shape[1])
            old_features, features = self.features_with_dropout(torch.cat([all_kept, kept]), old_inputs, inputs)
            old_outputs = self.net.classifier(old_features)
            terms["replay"] = self.loss(old_outputs, old_labels)
            terms["consistency"] = args.reg_weight * F.mse_loss(old_outputs, self.ema_model(old_inputs))
        loss = descend(self, stream=self.loss(self.net.classifier(features), labels), **terms)
        self.counts.index_add_(0, labels, (features > 0).long())
        self.buffer.add_data(not_aug_inputs, labels)

        self.step += 1
        update_average(self.ema_model, self.net, self.step, args.ema_alpha, args.ema_update_freq)
        return loss

    def kept_channels(self, labels: Tensor) -> Tensor:
        """(images, channels): semantic dropout for the classes that have it, and one shared draw for the others."""
        weights, chances = self.heterogeneous, self.semantic[labels]
        # The first to finish a race of exponential clocks are a weighted draw without replacement.
        drawn = (weights / torch.empty_like(weights).exponential_()).topk(self.n_kept).indices
        shared = torch.zeros_like(weights, dtype=torch.bool).index_fill_(0, drawn, True)
        return torch.where(chances.any(1, keepdim=True), torch.rand_like(weights) < chances, shared)

    def last_activation(self) -> nn.Module | None:
        if not isinstance(self.net, ResNet):
            return None
        *_, last_block = self.net.get_submodule(self.net.STAGES[-1]).children()
        return last_block.get_submodule("act2")

    def features_with_dropout(self, kept: Tensor, *batches: Tensor) -> list[Tensor]:
        """One pass for each batch. `kept` has a row for each of their images, in order."""
        waiting = kept

        def drop(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            nonlocal waiting  # the batches may come together or one by one
            mask, waiting = waiting.tensor_split([len(inputs[0])])
            return inputs[0] * mask[:, :, None, None]

        with ExitStack() as hooks:
            if activation := self.last_activation():  # so that a dropped channel takes no winner's place
                hooks.enter_context(activation.register_forward_pre_hook(drop))
            features = torch.cat(passes(self.net, *batches, returnt="features"))
        return list((features * kept).split([len(batch) for batch in batches]))

    def end_epoch(self, epoch: int, dataset: Any) -> None:
        if epoch >= self.args.dropout_warmup:
            self.update_semantic_dropout()

    def end_task(self, dataset: Any) -> None:
        self.update_semantic_dropout()
        self.heterogeneous.copy_(torch.exp(-self.args.dropout_alpha[-1] * activity(self.counts.sum(0))))

    def update_semantic_dropout(self) -> None:
        self.semantic.copy_(1 - torch.exp(-self.args.classwise_dropout_alpha[-1] * activity(self.counts)))

    def scored_net(self) -> nn.Module:
        return self.ema_model


def activity(counts: Tensor) -> Tensor:
    """Each channel's count relative to the busiest one's; 0 if nothing was counted."""
    return counts / counts.amax(-1, keepdim=True).clamp(min=1)
