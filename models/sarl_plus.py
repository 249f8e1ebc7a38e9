"""SARL+: our own variant of SARL, and not the paper's. docs/sarl_plus.md credits its ingredients."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import passes
from models.sarl import Sarl
from models.utils.readout import rotations
from models.utils.training import descend, distillation, evaluating
from utils.flag_types import boolean, non_negative_float, positive_int, share
from utils.layout import laid_out

TEMPERATURE = 4


class SarlPlus(Sarl):
    """SARL with Muon, logit adjustment and a read-out fitted on the buffer. Ours, not the paper's.

    Cost: one pass over stream and replay; one without gradient for each of `--beta` and `--kd_weight` that is above 0.
    `--rotations` doubles the first pass. The averaged net and the teacher of `--beta` are one more net each.

    Scored: the net, or under the online protocol its average, through `--readout`.

    Verified: with its switches off and SARL's settings, it reaches the weights of sarl in float64.

    Choices:
    - The presets set the switches and the weights of SARL's terms. docs/sarl_plus.md says which were tuned.
    - With one epoch there is no warm-up and no pass over the task: prototypes come from the buffer, and L_SM is off.
    """

    NAME = "sarl_plus"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = Sarl.get_parser(parser).add_argument
        add("--one_batch", type=boolean, default=False, help="BatchNorm sees stream and replay as one batch")
        add("--kd_weight", type=non_negative_float, default=0.0, help="weight of distillation from the averaged net")
        add("--stream_views", type=positive_int, default=1, help="the augmented views of each stream image in a step")
        add("--rotations", type=boolean, default=False, help="also learn a rotated copy of each image, as a new class")
        add("--later_lr", type=share, default=1.0, help="the share of the learning rates kept after the first task")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.kd_weight and not args.average_weights:
            raise ValueError("--kd_weight distils from the averaged net: give --average_weights, or --kd_weight 0")
        if args.rotations and not args.one_batch:
            raise ValueError("--rotations needs --one_batch 1, or BatchNorm would see a batch of rotated images alone")
        if args.n_epochs > 1:
            yield from super().check_args(args)
        elif args.sm_weight:
            yield "L_SM (--sm_weight) needs more than one epoch; --model sarl_online has it in one"

    @classmethod
    def refused_switches(cls, args: Namespace) -> dict[str, str]:
        reasons = super().refused_switches(args)
        if args.rotations and args.readout == "balanced":
            return reasons | {"readout": "it needs rotated images that the net has not learned, and --rotations is on"}
        return reasons

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.args.rotations:
            heads = (nn.Linear(self.net.classifier.in_features, self.num_classes) for _ in range(3))
            self.rotation_heads = nn.ModuleList(heads).to(self.device)

    def get_parameters(self) -> Iterable[Tensor]:
        return [*super().get_parameters(), *(self.rotation_heads.parameters() if self.args.rotations else ())]

    def observe(
        self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, epoch: int = 0, logits: Tensor | None = None
    ) -> Tensor:
        args, terms = self.args, {}
        after_warmup = args.n_epochs == 1 or self.past_warmup(epoch)
        if (views := args.stream_views) > 1:
            inputs = torch.cat([inputs, self.transform(torch.cat([not_aug_inputs] * (views - 1)))])
            labels, logits = labels.repeat(views), None if logits is None else logits.repeat(views, 1)
        if self.draws_from_buffer(after_warmup):
            old_inputs, old_labels, old_logits = self.buffer.get_data(args.minibatch_size, self.transform)
            entropy, results = self.classify(torch.cat([old_labels, labels]), old_inputs, inputs)
            (old_outputs, old_features), (outputs, features) = results
            terms["stream_and_replay"] = 2 * entropy  # the scale of SARL's two terms
            terms |= self.replay_terms(old_outputs, old_features, old_labels, old_logits)
            if args.kd_weight:
                target = self.averaged_net().train()(old_inputs)
                terms["distillation"] = args.kd_weight * distillation(old_outputs, target, TEMPERATURE)
        else:
            terms["stream"], [(outputs, features)] = self.classify(labels, inputs)
        terms |= self.stream_terms(inputs, outputs, features, labels, logits, after_warmup)

        loss = descend(self, **terms)
        first_view = slice(len(not_aug_inputs))
        self.buffer.add_data(examples=not_aug_inputs, labels=labels[first_view], logits=outputs[first_view].detach())
        return loss

    def classify(self, labels: Tensor, *batches: Tensor) -> tuple[Tensor, list[Any]]:
        """The cross-entropy, in one call so that logit adjustment sees all labels; each batch's logits and features."""
        if not self.args.rotations:
            results = self.both_passes(*batches)
            return self.loss(torch.cat([outputs for outputs, _ in results]), labels), results
        copies, turns = rotated_at_random(torch.cat(batches))
        results = self.both_passes(*batches, copies)
        outputs, features = map(torch.cat, zip(*results, strict=True))
        labels, turns = labels.repeat(2), torch.cat([torch.zeros_like(turns), turns])
        # One softmax over (turn, class), split as P(class) · P(turn | class) so that self.loss sees plain classes.
        joint = torch.stack([outputs, *(head(features) for head in self.rotation_heads)], 1)
        turn_logits = joint.take_along_dim(labels[:, None, None], 2)[:, :, 0]
        entropy = self.loss(joint.logsumexp(1), labels) + F.cross_entropy(turn_logits, turns)
        return 2 * entropy, results[:-1]  # the mean over the images plus that over their copies

    def both_passes(self, *batches: Tensor) -> list[Any]:
        """The logits and the features of each batch."""
        if not self.args.one_batch:
            return passes(self.net, *batches, returnt="both")
        sizes = [len(batch) for batch in batches]
        outputs, features = self.net(torch.cat(batches), returnt="both")
        return list(zip(outputs.split(sizes), features.split(sizes), strict=True))

    def lr_factor(self, elapsed: int, length: int) -> float:
        factor = super().lr_factor(elapsed, length)
        return (1 if factor is None else factor) * (self.args.later_lr if self.current_task > 0 else 1)

    def task_sums(self, dataset: Any) -> tuple[Tensor, Tensor]:
        """With one epoch the task may not be read again, so the buffer's images of the new classes stand for it."""
        if self.args.n_epochs > 1:
            return super().task_sums(dataset)
        images, labels, _ = self.buffer.get_all_data(self.transform)
        new = ~self.old[labels]
        with evaluating(self.net):
            features = [self.net(part, returnt="features") for part in images[new].split(256)]
        return self.class_sums(F.normalize(torch.cat(features)), labels[new])


def rotated_at_random(images: Tensor) -> tuple[Tensor, Tensor]:
    """One of the `rotations` of each image, and its number, counted from 1."""
    choices = torch.stack(rotations(images))
    chosen = torch.randint(len(choices), (len(images),), device=images.device)
    return laid_out(choices[chosen, torch.arange(len(images), device=images.device)]), chosen + 1
