"""The batched views against torchvision, image by image."""

from types import SimpleNamespace

import pytest
import torch
import torchvision.transforms.functional as TF
from torchvision.transforms import RandomResizedCrop

from datasets.utils import views
from datasets.utils.transforms import Normalize


@pytest.fixture
def images(float64):
    """Random colours, with grey, black, white and two-channel ties among them."""
    torch.manual_seed(0)
    images = torch.rand(24, 3, 44, 40)
    images[0], images[1], images[2], images[3, 1], images[4, 2] = (
        images[0, :1].clone(),
        0,
        1,
        images[3, 0],
        images[4, 1],
    )
    return images


def make_views(recipe, augment=True, flip=True):
    dataset = SimpleNamespace(args=SimpleNamespace(augment=augment), FLIP=flip)
    dataset.get_normalization_transform = lambda: Normalize((0.5,) * 3, (0.25,) * 3)
    return views.Views(dataset, recipe)


def test_resized_crop(images):
    boxes = views.draw_boxes(images, 0.05)
    expected = [
        TF.resized_crop(image, *box, [44, 40]) for image, box in zip(images, boxes.long().tolist(), strict=True)
    ]
    torch.testing.assert_close(views.resized_crop(images, boxes), torch.stack(expected))


def test_boxes_are_distributed_like_torchvisions():
    torch.manual_seed(0)
    image = torch.zeros(3, 16, 20)
    ours = views.draw_boxes(image.expand(2000, -1, -1, -1), 0.2)
    theirs = torch.tensor([RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(2000)]).float()
    assert (ours[:, :2].amin(0) == 0).all() and (ours[:, :2] + ours[:, 2:]).amax(0).tolist() == [16, 20]
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.25, rtol=0)
    torch.testing.assert_close(ours.std(0), theirs.std(0), atol=0.25, rtol=0)


def test_jitter_in_every_order(images):
    turns = torch.cartesian_prod(*[torch.arange(4)] * 4)
    turns = turns[(turns.sort(1).values == torch.arange(4)).all(1)]
    amounts = torch.cat([torch.empty(24, 3).uniform_(0.6, 1.4), torch.empty(24, 1).uniform_(-0.5, 0.5)], 1)
    steps = (TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue)
    ours = views.jitter(images, amounts[:, :3], amounts[:, 3], turns)
    for image, amount, order, result in zip(images, amounts.tolist(), turns.argsort(1).tolist(), ours, strict=True):
        for step in order:
            image = steps[step](image, amount[step])
        torch.testing.assert_close(result, image, atol=1e-5, rtol=0)  # its hue is computed in float32


def test_grey_and_blur(images):
    torch.testing.assert_close(views.grey(images), TF.rgb_to_grayscale(images))
    sigmas = torch.linspace(0.1, 2, 24)
    expected = [TF.gaussian_blur(image, 5, sigma) for image, sigma in zip(images, sigmas.tolist(), strict=True)]
    torch.testing.assert_close(views.blur(images, sigmas), torch.stack(expected))


@pytest.mark.parametrize("flip", [True, False])
def test_each_image_has_its_own_draws(flip):
    torch.manual_seed(0)
    ramp = torch.linspace(0.2, 0.6, 8) * torch.tensor([1.0, 0.6, 0.3]).view(3, 1, 1).expand(3, 8, 1)
    result = make_views(views.Recipe(min_area=1), flip=flip)(ramp.expand(2000, -1, -1, -1)) / 4 + 0.5
    flipped, grey = result[:, 0, 0, 0] > result[:, 0, 0, -1], result[:, 0, 0, 0] == result[:, 1, 0, 0]
    jittered = (result[:, 0, 0, 0] / result[:, 1, 0, 0] - 1 / 0.6).abs() > 1e-4
    shares = [float(mask.float().mean()) for mask in (flipped, grey, jittered[~grey])]
    assert shares == pytest.approx([0.5 * flip, 0.2, 0.8], abs=0.04)


def test_without_augmentation_views_are_only_normalised(images):
    pair = make_views(views.Recipe(blur=1), augment=False).pair(images)
    torch.testing.assert_close(pair, (torch.cat([images, images]) - 0.5) / 0.25)


def test_views_read_nothing_back():
    result = make_views(views.Recipe(blur=0.5)).pair(torch.empty(3, 3, 64, 64, device="meta"))
    assert result.shape == (6, 3, 64, 64)
