"""OCM: contrastive learning on rotated images maximises the information that features keep of new and old data."""

from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import passes
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.views import Recipe, Views
from models.utils.contrastive import attraction, log_softmax_over_others, same_class, supervised_contrastive
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, frozen_copy
from utils.flag_types import positive_float

TEMPERATURE, VARIANTS, REPLAY_PER_CLASS = 0.07, 16, 7


class Ocm(RehearsalModel):
    """OCM, online continual learning through mutual information maximisation (Guo et al., ICML 2022).

    Cost: one pass on 32 rotations and views of each stream and replay image, and one for the cross-entropy. From the
    second task, two more through a frozen copy, on 17 images for each replayed one.

    Verified: the gradients of the three contrastive losses agree with the authors' functions to 1e-15 in float64, when
    their ε is removed (see below). Whole steps and a task's end are tested against a slow, literal version of the
    algorithm.

    Choices:
    - We use the exact log-softmax. The authors compute log(p + 1e-8), which silences pairs whose probability is below
      that.
    - The optimiser's state carries over from task to task, as in the authors' code.
    - Batch size and width are the protocol's. The authors use `--batch_size 10 --num_filters 64`, and the settings
      behind the SARL paper's Table 5 are unknown.
    - The frozen copy runs in eval mode.
    - Stream and replay share one random window of the features in each step. With fewer than 128 features, the
      projection is as wide as the features.
    - `--augment 0` keeps the 16 rotations, since they define the pseudo-classes.
    """

    NAME = "ocm"
    COMPATIBILITY = ["class-il", "task-il", "general-continual"]  # the frozen net is distilled on the old classes
    CAPTURABLE = True
    REFUSED_SWITCHES = {"augment": "it makes views of its own"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--similarity_scale", type=positive_float, default=1.0, help="scales similarities after the first task")
        parser.set_defaults(optimizer="adam", lr=1e-3, optim_wd=1e-4, minibatch_size=64)
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.projection = nn.Linear(self.net.feature_dim, min(128, self.net.feature_dim))
        self.old_net: Any = None
        self.old_projection: Any = None
        self.views = Views(self.dataset, Recipe(min_area=0.3, jitter=0, grey=0.25))

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        new_set, new_classes = self.contrastive_set(not_aug_inputs, labels)
        if self.current_task == 0:
            (_, features), (outputs, _) = passes(self.net, new_set, self.views(not_aug_inputs), returnt="both")
            z, h = self.directions(features)
            terms = {
                "new": new_data_loss(z @ (z + h).T / TEMPERATURE, new_classes),
                "stream": self.loss(outputs, labels),
            }
        else:
            terms = self.later_terms(new_set, new_classes)
        loss = descend(self, **terms)
        self.buffer.add_data(not_aug_inputs, labels)
        return loss

    def later_terms(self, new_set: Tensor, new_classes: Tensor) -> dict[str, Tensor]:
        """After the first task, the classifier learns from the buffer alone."""
        images, labels = self.buffer.get_data(min(self.args.minibatch_size, REPLAY_PER_CLASS * self.n_seen_classes))
        old_set, old_classes = self.contrastive_set(images, labels)
        (_, features), (outputs, _) = passes(
            self.net, torch.cat([new_set, old_set]), self.views(images), returnt="both"
        )
        (z_new, z), (h_new, h) = (both.tensor_split([len(new_set)]) for both in self.directions(features))
        scale, rotated, past = self.args.similarity_scale / TEMPERATURE, VARIANTS * len(images), self.n_past_classes

        frozen_z = F.normalize(self.old_projection(self.old_net(old_set[:rotated], returnt="features")))
        frozen_outputs = self.old_net(self.views(images))
        return {
            "new": new_data_loss(scale * z_new @ (z_new + h_new).T, new_classes),
            "buffer": information_loss(scale * z @ (z + h).T, old_classes),
            "past": information_loss(z[:rotated] @ frozen_z.T / TEMPERATURE, old_classes[:rotated]),
            "replay": self.loss(outputs, labels),
            "past_logits": F.mse_loss(outputs[:, :past], frozen_outputs[:, :past]),
        }

    def contrastive_set(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The rotations and then a view of each, with a pseudo-class for every pair of class and rotation."""
        rotated = rotations(images)
        classes = (VARIANTS * labels + torch.arange(VARIANTS, device=labels.device)[:, None]).flatten()
        inputs = torch.cat([self.views.normalize(rotated), self.views(rotated)])
        return inputs.contiguous(memory_format=torch.channels_last), classes.repeat(2)

    def directions(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Z, the unit projections, and H, an equally wide random window of the unit features."""
        width = self.projection.out_features
        start = torch.randint(features.shape[1] - width + 1, (1,), device=self.device)
        window = start + torch.arange(width, device=self.device)
        return F.normalize(self.projection(features)), F.normalize(features).index_select(1, window)

    def end_task(self, dataset: ContinualDataset) -> None:
        self.old_net, self.old_projection = frozen_copy(self.net), frozen_copy(self.projection)

    def get_parameters(self) -> Iterable[Tensor]:
        return [*self.net.parameters(), *self.projection.parameters()]

    def get_optimizer(self, params: Iterable[Any] | None = None, lr: float | None = None) -> Any:
        """A task's optimiser takes over the previous one's moments, as the authors use one Adam for all tasks."""
        optimiser = super().get_optimizer(params, lr)
        if params is None and self.opt is not None:
            optimiser.state.update(self.opt.state)
        for group in optimiser.param_groups:
            if "betas" in group:
                group["betas"] = (0.9, 0.99)
        return optimiser


def rotations(images: Tensor) -> Tensor:
    """16 batches of square images: with neither, the left, the right or both halves upside down, in four turns."""
    left, right = ((half, half.flip(2, 3)) for half in images.tensor_split(2, dim=3))
    halves_turned = torch.cat([torch.cat([one, other], 3) for other in right for one in left])
    return torch.cat([halves_turned.rot90(turns, (2, 3)) for turns in range(4)])


def information_loss(scores: Tensor, classes: Tensor) -> Tensor:
    """The mean of −log softmax over each row's pseudo-class, the diagonal included."""
    return attraction(scores.log_softmax(1), same_class(classes)).mean()


def new_data_loss(scores: Tensor, classes: Tensor) -> Tensor:
    """Without the diagonal, each image attracts its pseudo-class, at weight 2, and its other view.

    The sum over the n − 1 other images of a pseudo-class is divided by n: the diagonal counts as a term of 0.
    """
    images = torch.arange(len(scores) // 2, device=scores.device).repeat(2)
    class_term = attraction(log_softmax_over_others(scores), same_class(classes))
    return (2 * class_term + supervised_contrastive(scores, images)).mean()
