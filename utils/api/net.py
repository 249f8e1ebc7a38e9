"""`sarl.load`: a trained model, for predictions, features and further learning."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from utils.conf import forked_randomness
from utils.errors import Refusal
from utils.experiments.images import each_image, fitted, pixels_of
from utils.experiments.learn import learn
from utils.experiments.run_parser import RunParser
from utils.experiments.trained import Trained, open_trained

from .data import Data
from .keywords import plain
from .runs import Run, finished

Place = str | os.PathLike[str]


def load(
    path: Place,
    *,
    device: str = "auto",
    models_dir: Place | Sequence[Place] | None = None,
    model: Any = None,
    dataset: Any = None,
    backbone: Any = None,
) -> "Net":
    """The model of a run's folder or a checkpoint. This never runs code that is stored there.

    So if this process has not trained the run, give its own code again: `models_dir` for files, and `model`, `backbone`
    or `dataset` for the classes and the net that were passed to `run`.
    """
    plain({"model": model, "dataset": dataset, "backbone": backbone})  # which makes their code known
    folders = [models_dir] if isinstance(models_dir, str | os.PathLike) else models_dir or []
    return Net(Path(path).expanduser().absolute(), device, [str(Path(folder).absolute()) for folder in folders])


class Net:
    """A trained model. Images are a batch as an array or a tensor, or a list of arrays, PIL images or paths.

    They are 8-bit, or floats from 0 to 1, and are resized and normalised here as they were in training.
    """

    def __init__(self, path: Path, device: str = "auto", models_dir: Sequence[str] = ()) -> None:
        self._device, self._models_dir = device, list(models_dir)
        self._open(path)

    def _open(self, path: Path) -> None:
        with open_trained(path, self._device, models_dir=self._models_dir) as trained:
            self._trained: Trained = trained
            self.path = path

    def __repr__(self) -> str:
        return f"<Net: {self._trained.result['config']['model']} with {len(self.classes)} classes, from {self.path}>"

    @property
    def classes(self) -> list[Any]:
        """The names of the classes learned so far, in the order of the outputs; numbers if they had no names."""
        layout = self._trained.dataset.layout
        names = layout.class_names[: layout.seen_after(self._trained.last_task)]
        numbered = all(name.isdecimal() and str(int(name)) == name for name in names)
        return [*map(int, names)] if numbered else list(names)

    @property
    def model(self) -> nn.Module:
        """The method, with all that it holds. Its `scored_net()` is the backbone, which takes normalised images."""
        return self._trained.model

    def predict(self, images: Any) -> list[Any]:
        """The likeliest of `classes` for each image."""
        classes = self.classes
        return [classes[label] for label in self.probabilities(images).argmax(1).tolist()]

    def probabilities(self, images: Any) -> Tensor:
        """(images, classes), on the CPU."""
        with self._trained.reopened() as trained:
            return trained.probabilities(self._pixels(images))

    def features(self, images: Any) -> Tensor:
        """(images, dimensions), on the CPU: the input of the classifier."""
        with self._trained.reopened() as trained:
            return trained.apply(trained.model.features, self._pixels(images))

    def learn(self, data: Data | Place, **flags: Any) -> Run:
        """Train on one more task: a `Data`, or a folder of class folders. Afterwards this net is the new run's.

        The outcome is a new run, and the old one is untouched. `flags` change the schedule, as in `n_epochs=20`.
        """
        if not isinstance(data, Data | str | os.PathLike):
            raise Refusal(f"learn takes sarl.Data(...) or a folder, not a {type(data).__name__}")
        if flags.get("dry_run"):
            raise Refusal("learn returns a finished run, so it does not take dry_run; the command line does")
        values = {"device": self._device, "models_dir": self._models_dir} | plain(flags)
        images = data._source if isinstance(data, Data) else Path(data).expanduser()
        with forked_randomness(torch.device("cpu")):
            outcome = finished(learn(self.path, images, RunParser().words(values)))
        self._open(outcome.path)
        return outcome

    def _pixels(self, images: Any) -> list[Any]:
        layout = self._trained.dataset.layout
        if getattr(images, "ndim", 4) == 2 or (getattr(images, "ndim", 4) == 3 and {1, 3} & {*images.shape[::2]}):
            images = [images]  # one image, and not a batch of grey ones
        return [fitted(pixels_of(image, layout.bits), layout) for image in each_image(images)]
