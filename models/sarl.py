"""SARL: Semantic Aware Representation Learning for Lifelong Learning (Sarfraz, Arani and Zonooz, ICLR 2025).

Equation numbers are the paper's. Where paper and released code differ, the default is the code's, and a flag gives
the paper's reading (docs/sarl.md). This file also runs inside Mammoth, so it uses Mammoth's interface only.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone.ops import passes
from models.utils.continual_model import ContinualModel
from models.utils.training import descend, evaluating, frozen_copy, whole_task
from utils.args import add_rehearsal_args
from utils.buffer import Buffer
from utils.flag_types import boolean, non_negative_float, non_negative_int, number


def add_sarl_args(parser: ArgumentParser) -> None:
    """The flags that SARL shares with its online variant."""
    add_rehearsal_args(parser)
    parser.set_defaults(backbone="resnet18_kwta")
    add, cosine = parser.add_argument, number(float, "a cosine from -1 to 1", lambda x: -1 <= x <= 1)
    add("--alpha", type=non_negative_float, default=0.5, help="weight of the buffer's stored logits (Eq. 6)")
    add("--beta", type=non_negative_float, default=1.0, help="weight of the teacher's logits on the stream (Eq. 6)")
    add("--op_weight", type=non_negative_float, default=0.1, help="weight of the object prototype loss (Eq. 5)")
    add("--sm_weight", type=non_negative_float, default=0.01, help="weight of the semantic metric loss (Eq. 4)")
    add("--sim_thresh", type=cosine, default=0.8, help="the cosine above which two classes are similar (Eq. 3)")
    add("--teacher", default="net", choices=["net", "logits"], help="the teacher: a frozen net, or stored logits")
    add("--distance", default="mean", choices=["mean", "sum"], help="whether Eq. 5 and 6 average or add the squares")
    add("--first_task_replay", type=boolean, default=True, help="0 trains the first task without replay")
    add(
        "--warmup_losses",
        default="replay",
        choices=["stream", "replay", "all"],
        help="the losses during the warm-up: the stream's only, also the replay's, or also the teacher's",
    )


class Sarl(ContinualModel):
    """SARL: semantic-aware representation learning (Sarfraz, Arani and Zonooz, ICLR 2025).

    Cost: two passes, and after the warm-up one of the teacher without gradient; one or two passes over each task.

    Verified: against the weights reached by the authors' code on a small problem, to 1e-8 in float64; each loss term
    against a literal formula, with absent and recurring classes.

    Choices:
    - Where the paper and the code differ, the code is followed; docs/sarl.md has the list and the flags.
    - The passes that make prototypes see every image of the task, also where training drops a short last batch.
    - --teacher logits stores the logits of the images without augmentation.
    """

    NAME = "sarl"
    COMPATIBILITY = ["class-il", "task-il", "general-continual"]
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add_sarl_args(parser)
        parser.add_argument(
            "--warmup_epochs", type=non_negative_int, default=3, help="the last epoch of the warm-up, counted from 0"
        )
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.n_epochs <= args.warmup_epochs + 1 and (off := cls.terms_after_warmup(args)):
            yield (
                f"{off} will never be on: --warmup_epochs {args.warmup_epochs} needs --n_epochs "
                f"{args.warmup_epochs + 2} or more, not {args.n_epochs}"
            )

    @staticmethod
    def terms_after_warmup(args: Namespace) -> str:
        """The names of the loss terms that wait for the warm-up to end."""
        waiting = {
            "L_SM (--sm_weight)": args.sm_weight,
            "the teacher's term (--beta)": args.beta and args.warmup_losses != "all",
            "replay": args.warmup_losses == "stream",
        }
        return " and ".join(name for name, waits in waiting.items() if waits)

    def __init__(self, backbone: Any, loss: Any, args: Namespace, transform: Any, dataset: Any = None) -> None:
        super().__init__(backbone, loss, args, transform, dataset)
        self.buffer = Buffer(args.buffer_size, self.device)
        self.teacher: Any = None
        classes, dimensions = self.num_classes, self.net.classifier.in_features
        with torch.device(self.device):
            self.sums, self.counts = torch.zeros(classes, dimensions), torch.zeros(classes)  # of a(x), per class
            self.prototypes = torch.zeros(classes, dimensions)  # O_c, for the old classes
            self.old = torch.zeros(classes, dtype=torch.bool)  # the classes of finished tasks
            self.similar = torch.zeros(classes, classes, dtype=torch.bool)  # row c is S_c
            self.compared = torch.zeros(classes, dtype=torch.bool)  # the new classes whose S_c is formed

    # One step.

    def observe(
        self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, epoch: int = 0, logits: Tensor | None = None
    ) -> Tensor:
        after_warmup, terms = self.past_warmup(epoch), {}
        if self.draws_from_buffer(after_warmup):
            old_inputs, old_labels, old_logits = self.buffer.get_data(
                self.args.minibatch_size, transform=self.transform, device=self.device
            )
            (old_outputs, old_features), (outputs, features) = passes(self.net, old_inputs, inputs, returnt="both")
            terms["replay"] = self.loss(old_outputs, old_labels)
            terms |= self.replay_terms(old_outputs, old_features, old_labels, old_logits)
        else:
            outputs, features = self.net(inputs, returnt="both")
        terms["stream"] = self.loss(outputs, labels)
        if after_warmup:
            self.note_features(F.normalize(features.detach()), labels)
        terms |= self.stream_terms(inputs, outputs, features, labels, logits, after_warmup)

        loss = descend(self, **terms)
        self.buffer.add_data(examples=not_aug_inputs, labels=labels, logits=outputs.detach())
        return loss

    def replay_terms(self, outputs: Tensor, features: Tensor, labels: Tensor, logits: Tensor) -> dict[str, Tensor]:
        """The regularisers on a draw from the buffer, whose stored logits are `logits`."""
        return {
            "replay_logits": self.args.alpha * self.distance(outputs, logits).mean(),  # Eq. 6, first term
            "prototype": self.args.op_weight * self.prototype_loss(F.normalize(features), labels),  # Eq. 5
        }

    def stream_terms(
        self,
        inputs: Tensor,
        outputs: Tensor,
        features: Tensor,
        labels: Tensor,
        logits: Tensor | None,
        after_warmup: bool,
    ) -> dict[str, Tensor]:
        """The regularisers on the stream, from the second task on. `logits` are those of `--teacher logits`."""
        args, later_task, terms = self.args, self.current_task > 0, {}
        if later_task and args.beta and (after_warmup or args.warmup_losses == "all"):
            target = self.teacher.eval()(inputs) if logits is None else logits
            terms["teacher"] = args.beta * self.distance(outputs, target).mean()  # Eq. 6, second term
        if later_task and args.sm_weight and after_warmup:
            terms["semantic"] = args.sm_weight * self.semantic_loss(F.normalize(features), labels)  # Eq. 4
        return terms

    def draws_from_buffer(self, after_warmup: bool) -> bool:
        """Always, once it holds something, unless `--first_task_replay` or `--warmup_losses` says otherwise."""
        in_this_task = self.current_task > 0 or self.args.first_task_replay
        return in_this_task and (after_warmup or self.args.warmup_losses != "stream") and not self.buffer.is_empty()

    def past_warmup(self, epoch: int) -> bool:
        """Whether the current task's warm-up is over."""
        return epoch > self.args.warmup_epochs

    def note_features(self, a: Tensor, labels: Tensor) -> None:
        """The online variant gathers its prototypes here, from the stream."""

    def distance(self, u: Tensor, v: Tensor) -> Tensor:
        squares = (u - v).square()
        return squares.mean(-1) if self.args.distance == "mean" else squares.sum(-1)

    def members(self, labels: Tensor) -> Tensor:
        """(images, classes): 1 where the image is of the class."""
        return (labels[:, None] == torch.arange(self.num_classes, device=labels.device)).to(self.sums.dtype)

    def class_sums(self, a: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Per class, the sum of the normalised features `a`, and their number."""
        members = self.members(labels)
        return members.T @ a, members.sum(0)

    def prototype_loss(self, a: Tensor, labels: Tensor) -> Tensor:
        """L_OP (Eq. 5): the old classes in a replay batch stay at their prototypes."""
        sums, counts = self.class_sums(a, labels)
        return (self.distance(quotient(sums, counts), self.prototypes) * (self.old & (counts > 0))).sum()

    def semantic_loss(self, a: Tensor, labels: Tensor) -> Tensor:
        """L_SM = Σ_{c ∈ C^t} ( Σ_{i ∈ S_c} ‖O_i − ō_c‖² / Σ_{i ∉ S_c} ‖O_i − ō_c‖² )   (Eq. 4)

        For fixed shapes, each image has a row, in which c is its class; the columns are the classes i.
        """
        sums, counts = self.class_sums(a, labels)
        is_c = self.members(labels)  # i = c
        prototypes = torch.where(self.old[:, None], self.prototypes, quotient(sums, counts))  # O_i; ō_i if i is new
        batch_mean = is_c @ prototypes  # ō_c
        distances = self.distance(batch_mean[:, None], prototypes)  # ‖O_i − ō_c‖²
        distances = distances * (1 - is_c) * (self.old | (counts > 0))  # i ≠ c, and i is old or in this batch
        similar = self.similar[labels]  # i ∈ S_c
        numerator = (distances * similar).sum(1)
        denominator = (distances * ~similar).sum(1)
        counted = ~self.old[labels] & (denominator > 0)  # c ∈ C^t, unless all classes are similar to it
        fraction = counted * numerator / denominator.where(counted, 1)
        return (fraction / counts[labels]).sum()  # Σ_c: the rows of a class share its one term

    # Boundaries.

    def begin_task(self, dataset: Any) -> None:
        self.similar.zero_()
        self.compared.zero_()
        if self.current_task > 0 and self.args.teacher == "logits" and self.args.beta:
            normalise = dataset.get_normalization_transform()
            with evaluating(self.net):
                logits = torch.cat([self.net(normalise(raw)) for _, _, raw in whole_task(self, dataset)])
            dataset.train_loader.dataset.add_extra_return_field("logits", logits.cpu())

    def end_epoch(self, epoch: int, dataset: Any) -> None:
        if self.current_task > 0 and epoch == self.args.warmup_epochs:
            self.find_similar(*self.task_sums(dataset))

    def find_similar(self, sums: Tensor, counts: Tensor) -> None:
        """S_c (Eq. 2 and 3), from provisional prototypes, for each new class that has a count and no S_c yet."""
        known = self.old | (counts > 0)
        directions = F.normalize(torch.where(self.old[:, None], self.prototypes, quotient(sums, counts)))
        similar = (directions @ directions.T > self.args.sim_thresh) & known
        due = known & ~self.old & ~self.compared
        self.similar |= similar.fill_diagonal_(False) & due[:, None]
        self.compared |= due

    def end_task(self, dataset: Any) -> None:
        if self.args.teacher == "net" and self.args.beta:
            self.teacher = frozen_copy(self.net)
        self.refresh_batch_norm()
        self.store_prototypes(dataset)
        self.old |= self.counts > 0

    @torch.no_grad()
    def refresh_batch_norm(self) -> None:
        """Train-mode passes over the buffer, so that the running statistics describe all tasks."""
        self.net.train()
        for slots in torch.randperm(len(self.buffer)).split(self.args.batch_size):
            self.net(self.buffer.get_data_by_index(slots, transform=self.transform, device=self.device)[0])

    def store_prototypes(self, dataset: Any) -> None:
        """O_c (Eq. 1). A class that recurs adds to what it had."""
        sums, counts = self.task_sums(dataset)
        self.sums += sums
        self.counts += counts
        self.prototypes.copy_(quotient(self.sums, self.counts))

    def task_sums(self, dataset: Any) -> tuple[Tensor, Tensor]:
        """`class_sums` over one eval-mode pass of the task's augmented images."""
        sums, counts = torch.zeros_like(self.sums), torch.zeros_like(self.counts)
        with evaluating(self.net):
            for inputs, labels, _ in whole_task(self, dataset):
                more_sums, more_counts = self.class_sums(F.normalize(self.net(inputs, returnt="features")), labels)
                sums, counts = sums + more_sums, counts + more_counts
        return sums, counts

    def task_report(self) -> dict[str, Any]:
        names, similar = self.dataset.get_class_names(), self.similar.cpu()
        compared = self.compared.nonzero().flatten().tolist()
        return {"similar_classes": {names[c]: [names[j] for j in similar[c].nonzero().flatten()] for c in compared}}

    is_warm = past_warmup  # its former name

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass may override `past_warmup` under either name."""
        super().__init_subclass__(**kwargs)
        names = "past_warmup", "is_warm"
        nearest = next(vars(base)[name] for base in cls.__mro__ for name in names if name in vars(base))
        for name in names:
            setattr(cls, name, nearest)


def quotient(sums: Tensor, counts: Tensor) -> Tensor:
    """Class means; zeros, which callers mask, for a class without a count."""
    return sums / counts.clamp(min=1)[:, None]
