"""DRI: metric learning on stored and imagined images, and classification by the nearest class mean."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import passes
from datasets.utils.continual_dataset import ContinualDataset
from models.utils.contrastive import multi_similarity
from models.utils.exemplars import append_to_task, herd, raw_images, refill, rows_by_class
from models.utils.extra_epochs import DEBUG_STEPS
from models.utils.imagination import Imagination, epoch_of_pairs
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, evaluating, frozen_copy
from utils.args import MAX_EPOCHS, SWITCH
from utils.flag_types import non_negative_float, whole


class Dri(RehearsalModel):
    """DRI, deep retrieval and imagination (Wang et al., AAAI 2022).

    Cost: one pass in the first task. Later two, one on replayed and generated images and one on a mix of stream and
    replay, plus one each through a frozen copy and the generator. An epoch covers the task and the buffer. The GAN
    trains between tasks.

    Scored: the cosine between an image's embedding and each class's mean over the buffer. The means are computed after
    each task, so `--eval_epochs` uses the previous task's.

    Verified: a step, a task's end and the GAN's steps are tested against a slow, literal version of the algorithm. We
    follow an anonymous code release, which may differ from the final paper, and have not compared weights with it.

    Choices:
    - The learning rate is constant on every benchmark, as in that release.
    - The GAN works on raw images scaled to [-1, 1], the range of its tanh, and generates in eval mode. Stored and
      generated images are then augmented in the same way.
    - We do not reproduce two bugs of the release: it transposes the buffer's images, and its weight penalty has no
      gradient.
    - The GAN's width follows `--num_filters`, and its epochs scale with `--n_epochs` (20 on the task and 5 on the
      buffer at 100). It is not trained after the last task, when nothing would use it.
    - The U-Net upsamples by repeating pixels, and takes noise as 8, 4 and 2 channels. The critic ends in average
      pooling and a hidden layer. The GAN's short last batch is filled with repeated images.
    - One pass on the replayed and generated images gives both their distillation loss and their metric loss.
    - The mix is drawn from the stream batch and from the stored images of the replay batch, with at least one of each.
    - With more classes than slots, the first classes keep one image each, and the others cannot be predicted.
    - A class that recurs (GCIL) keeps its stored images, and gets no new ones.
    """

    NAME = "dri"
    COMPATIBILITY = ["class-il", "task-il", "general-continual"]  # only new classes get exemplars
    CAPTURABLE = True
    REFUSED_SWITCHES = {"logit_adjustment": "its steps have no cross-entropy"}
    class_means: Tensor
    stored: Tensor  # whether a class is in the buffer

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add, epochs = RehearsalModel.get_parser(parser).add_argument, whole(0, MAX_EPOCHS)
        add("--alpha", type=non_negative_float, default=1.0, help="weight of the metric loss on replayed images")
        add("--beta", type=non_negative_float, default=0.4, help="weight of the distillation of the embeddings")
        add("--embedding_dim", type=whole(1, 8192), default=200, help="size of the embedding")
        add("--GAN", **SWITCH, default=True, help="also replay images that the GAN generates")
        add("--gan_width", type=whole(1, 256), help="width of the GAN (default: --num_filters, at most 64)")
        add("--gan_epochs", type=epochs, help="GAN epochs on each task (default: --n_epochs / 5)")
        add("--gan_buffer_epochs", type=epochs, help="GAN epochs on the buffer (default: --n_epochs / 20)")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        derived = {
            "gan_width": min(getattr(args, "num_filters", 64), 64),
            "gan_epochs": -(-args.n_epochs // 5),
            "gan_buffer_epochs": -(-args.n_epochs // 20),
        }
        vars(args).update({name: value for name, value in derived.items() if getattr(args, name) is None})
        return ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.embedding = nn.Linear(self.net.feature_dim, self.args.embedding_dim)
        self.old_net: Any = None
        self.old_embedding: Any = None
        size, channels = self.dataset.SIZE, self.dataset.layout.channels
        self.gan = Imagination(self.args.gan_width, size, self.device, channels) if self.args.GAN else None
        self.register_buffer("class_means", torch.zeros(self.num_classes, self.args.embedding_dim))
        self.register_buffer("stored", torch.zeros(self.num_classes, dtype=torch.bool))

    def features(self, x: Tensor) -> Tensor:
        return F.normalize(self.embedding(self.net(x, returnt="features")))

    def forward(self, x: Tensor) -> Tensor:
        cosines = self.features(x) @ self.class_means.T
        return cosines.where(self.stored, torch.finfo(cosines.dtype).min)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        if self.current_task == 0:
            return descend(self, stream=multi_similarity(self.features(inputs), labels))

        images, old_labels = self.buffer.get_data(self.args.minibatch_size)
        replayed = self.transform(images if self.gan is None else torch.cat([images, self.gan(images)]))
        replayed_labels = old_labels.repeat(len(replayed) // len(images))
        t, size = self.current_task, self.args.batch_size
        new, old = self.draw(len(inputs), size // (t + 1)), self.draw(len(images), 6 * size * t // (5 * (t + 1)))
        mix, mix_labels = torch.cat([inputs[new], replayed[old]]), torch.cat([labels[new], old_labels[old]])

        embedded, embedded_mix = map(self.embedding, passes(self.net, replayed, mix, returnt="features"))
        target = self.old_embedding(self.old_net(replayed, returnt="features"))
        return descend(
            self,
            distillation=self.args.beta * F.mse_loss(embedded, target),
            replay=self.args.alpha * multi_similarity(F.normalize(embedded), replayed_labels),
            mix=multi_similarity(F.normalize(embedded_mix), mix_labels),
        )

    def draw(self, among: int, count: int) -> Tensor:
        return torch.randint(among, (max(count, 1),), device=self.device)

    def get_parameters(self) -> Iterable[Tensor]:
        return [*self.net.parameters(), *self.embedding.parameters()]

    def begin_task(self, dataset: ContinualDataset) -> None:
        append_to_task(dataset, self.buffer)

    def end_task(self, dataset: ContinualDataset) -> None:
        data = dataset.train_loader.dataset
        own, appended = torch.arange(len(data), device=self.device).tensor_split([len(data) - len(self.buffer)])
        kept = self.choose_exemplars(data, own, appended)
        refill(self.buffer, data, kept)
        sums = F.one_hot(data.targets[kept], self.num_classes).T.to(self.class_means) @ self.embed(data, kept)
        self.class_means.copy_(F.normalize(sums))
        self.stored.zero_().index_fill_(0, data.targets[kept], True)
        self.old_net, self.old_embedding = frozen_copy(self.net), frozen_copy(self.embedding)
        if self.gan is not None and self.current_task + 1 < self.n_tasks:
            for rows in [own] * self.args.gan_epochs + [kept] * self.args.gan_buffer_epochs:
                for pairs in rows[epoch_of_pairs(data.targets[rows])][: DEBUG_STEPS if self.args.debug_mode else None]:
                    self.gan.learn(*raw_images(data, pairs.flatten()).chunk(2))

    def choose_exemplars(self, data: Any, own: Tensor, appended: Tensor) -> Tensor:
        """The rows for the next buffer: each old class's first ones, and for each new class those found by herding."""
        quota = max(1, self.args.buffer_size // self.n_seen_classes)
        new = own[data.targets[own] >= self.n_past_classes]
        kept = [appended[rows[:quota]] for rows in rows_by_class(data.targets[appended])]
        kept += [new[rows[herd(self.embed(data, new[rows]), quota)]] for rows in rows_by_class(data.targets[new])]
        return torch.cat(kept)[: self.args.buffer_size]

    def embed(self, data: Any, rows: Tensor) -> Tensor:
        """The unit embeddings of images that are not augmented."""
        with evaluating(self.net):
            batches = (self.transform.normalize(raw_images(data, part)) for part in rows.split(128))
            return torch.cat([self.features(batch) for batch in batches])
