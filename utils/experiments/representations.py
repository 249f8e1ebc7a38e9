"""What a trained model makes of each class."""

import numpy as np
import torch
import torch.nn.functional as F

from utils.engine.evaluation import inference
from utils.experiments.trained import Trained

Prototypes = dict[int, np.ndarray]
"""By training label."""


def final_prototypes(trained: Trained) -> Prototypes:
    """The mean of the normalised features of each class so far that has test images."""
    seen = trained.dataset.layout.seen_after(trained.last_task)
    loader, model = trained.dataset.test_loader_of(range(seen)), trained.model
    if not len(loader):
        return {}
    with inference(model):
        features = torch.cat([F.normalize(model.features(inputs).flatten(1)).cpu() for inputs, _ in loader])
    if not features.isfinite().all():
        raise FloatingPointError("the net's features on the test set are not finite")
    labels = loader.dataset.targets.cpu()
    return {label: features[labels == label].double().mean(0).numpy() for label in labels.unique().tolist()}


def stored_prototypes(trained: Trained) -> Prototypes:
    """What a method keeps as SARL does: the rows of its `prototypes` that its `old` marks."""
    prototypes, old = (getattr(trained.model, name, None) for name in ("prototypes", "old"))
    if not (isinstance(prototypes, torch.Tensor) and isinstance(old, torch.Tensor)):
        return {}
    return {label: prototypes[label].detach().cpu().double().numpy() for label in old.nonzero().flatten().tolist()}
