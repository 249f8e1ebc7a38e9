import pytest
import torch

from utils.buffer import Buffer


def samples(first, count):
    """Image, label and logits of sample n all say n."""
    n = torch.arange(first, first + count)
    return (n % 256).view(-1, 1, 1, 1).expand(-1, 3, 2, 2) / 255, n, n[:, None].float().expand(-1, 4)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("capacity", [1, 3, 20, 500])
def test_a_batch_equals_offering_its_samples_one_by_one(capacity, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", not as_on_a_gpu, raising=False)
    buffer, literal, offered = Buffer(capacity), [], 0
    for seed, count in enumerate([1, 7, 32, 2, 64, 32]):
        torch.manual_seed(seed)
        for n, draw in enumerate(torch.randint(2**62, (count,)).tolist(), offered):
            if n < capacity:
                literal.append(n)
            elif draw % (n + 1) < capacity:
                literal[draw % (n + 1)] = n
        torch.manual_seed(seed)
        buffer.add_data(*samples(offered, count))
        offered += count
        images, labels, logits = buffer.get_all_data()
        assert labels.tolist() == logits[:, 0].tolist() == (images[:, 0, 0, 0] * 255).round().tolist() == literal
        assert (len(buffer), buffer.num_seen_examples) == (min(offered, capacity), offered)


@pytest.mark.slow
def test_inclusion_is_uniform():
    torch.manual_seed(0)
    kept, trials = torch.zeros(40), 300
    for _ in range(trials):
        buffer = Buffer(10)
        for first in range(0, 40, 8):
            buffer.add_data(*samples(first, 8))
        kept[buffer.labels] += 1
    assert (kept / trials - 0.25).abs().max() < 4 * (0.25 * 0.75 / trials) ** 0.5


def test_draws_are_uniform_over_the_filled_slots_without_replacement():
    torch.manual_seed(0)
    buffer = Buffer(50)
    buffer.add_data(*samples(1, 8))
    assert sorted(buffer.get_data(32)[1].tolist()) == list(range(1, 9))
    draws = torch.stack([buffer.get_data(2)[1] for _ in range(800)])
    assert (draws[:, 0] != draws[:, 1]).all()
    assert (draws.flatten().bincount()[1:] - 200).abs().max() < 50


def test_only_stored_fields_come_back_and_the_transform_leaves_the_store_alone():
    buffer, (images, _, logits) = Buffer(4), samples(0, 4)
    buffer.add_data(images, logits=logits)
    slots, drawn, drawn_logits = buffer.get_data(4, transform=lambda x: x.sub_(1), return_index=True)
    assert torch.equal(drawn, images[slots] - 1) and torch.equal(drawn_logits, logits[slots])
    assert torch.equal(buffer.get_all_data()[0], images) and not hasattr(buffer, "labels")
    buffer.empty()
    with pytest.raises(IndexError, match="empty"):
        buffer.get_data(1)


def test_images_take_one_byte_per_value_and_other_examples_lose_nothing():
    buffer, images, features = Buffer(8), samples(0, 4)[0], torch.randn(4, 3, 2, 2)
    buffer.add_data(images)
    assert {store.dtype for store in buffer.buffers() if store.ndim} == {torch.uint8}
    buffer.add_data(features)
    assert torch.equal(buffer.get_all_data()[0], torch.cat([images, features]))
