"""La-MAML (Gupta, Yadav and Paull, NeurIPS 2020): look ahead on the stream, and learn each weight's step size."""

from argparse import ArgumentParser
from typing import Any

import torch
from torch import Tensor

from models.utils.look_ahead import Episode, LookAheadModel


class LaMaml(LookAheadModel):
    """Look-ahead MAML (Gupta, Yadav and Paull, NeurIPS 2020).

    Cost: nine passes for a batch of 32. Each chunk of 8 stream images takes a second-order pass and a pass over the
    query set (the batch and a replay batch), and one pass without gradient follows. Each weight has its own step size.

    Verified: steps before and after a task's end are tested in float64 against a slow, literal version of the
    algorithm.

    Choices:
    - A query image's loss covers only its own task's logits, as in the authors' code and VR-MCL's. The net then never
      learns to tell tasks apart, so Class-IL accuracy is low, and a task of one class teaches nothing. `--query_logits
      seen` covers all classes so far.
    - Images are offered to the buffer in a task's first epoch only, as in VR-MCL's code.
    - The inner loop does not change BatchNorm's running statistics. They come from the last pass, over the query set
      after the update.
    - `--lr` and the optimiser's flags apply to the step sizes. A learning-rate schedule also scales the update of the
      weights.
    - The defaults are VR-MCL's published values.
    """

    NAME = "la_maml"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = LookAheadModel.get_parser(parser).add_argument
        add("--query_logits", default="task", choices=["task", "seen"], help="the classes in a query image's loss")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.task_of_class = torch.full((self.num_classes,), -1, device=self.device)

    def begin_task(self, dataset: Any) -> None:
        self.task_of_class[self.n_past_classes : self.n_seen_classes] = self.current_task

    def query_loss(self, outputs: Tensor, episode: Episode) -> Tensor:
        if self.args.query_logits == "seen":
            return self.loss(outputs[:, : self.n_seen_classes], episode.labels)
        other_task = self.task_of_class != self.task_of_class[episode.labels, None]
        return self.loss(outputs.masked_fill(other_task, -torch.inf), episode.labels)

    def meta_update(self, episode: Episode) -> Tensor:
        weights = self.weights()
        meta_loss, gradients = self.look_ahead(weights, episode)
        self.update_step_sizes()
        rates = [a.detach().relu() for a in self.step_sizes]
        torch._foreach_addcmul_(weights, rates, gradients, -self.decay())  # θ ← θ − max(a, 0)⊙∇θ
        self.track_statistics(episode)
        return meta_loss
