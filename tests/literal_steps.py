"""Comparing a method's step with a literal one that is taken on a copy of the model."""

import copy

import torch
from runs import begin_task, train_task

SMALL = "--dataset seq-digits --validation 95 --buffer_size 12 --stop_after 5"  # about 14 training images in a task


def in_task(sarl, flags, task):
    """A tiny model that has just begun that task."""
    model = sarl.build(SMALL, flags)
    for _ in range(task):
        train_task(model)
    begin_task(model)
    return model


def twin_of(model):
    return copy.deepcopy(model, {id(model.dataset): model.dataset})


def assert_step(model, literal_terms, batch=None):
    """`literal_terms(twin, *batch)` sees the same random draws, and gives the same terms and new state."""
    batch = batch or next(iter(model.dataset.train_loader))
    twin = twin_of(model)
    torch.manual_seed(5)
    terms = literal_terms(twin, *batch)
    sum(terms.values()).backward()
    twin.opt.step()
    torch.manual_seed(5)
    extras = zip(model.dataset.train_loader.dataset.extra_return_fields, batch[3:], strict=True)
    loss = model.meta_observe(*batch[:3], **dict(extras))
    assert all(term != 0 for term in terms.values())
    torch.testing.assert_close(model.loss_terms, terms)
    torch.testing.assert_close(loss, sum(terms.values()))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def record(owner, name):
    """The list of what `owner.name` returns from now on."""
    function, results = getattr(owner, name), []

    def spy(*args, **kwargs):
        results.append(function(*args, **kwargs))
        return results[-1]

    setattr(owner, name, spy)
    return results


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def sgd_step(loss, parameters, lr):
    parameters = list(parameters)
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= lr * gradient


def assert_same_net(net, expected):
    torch.testing.assert_close(net.state_dict(), expected.state_dict(), rtol=1e-7, atol=1e-9)


def unit(vectors):
    return vectors / vectors.norm(dim=-1, keepdim=True)


def mean(values):
    return torch.stack(list(values)).mean()


def supcon(z, labels, i, temperature):
    """SupCon's term for anchor i."""
    others = [k for k in range(len(z)) if k != i]
    total = sum((z[i] @ z[k] / temperature).exp() for k in others)
    return -mean(((z[i] @ z[p] / temperature).exp() / total).log() for p in others if labels[p] == labels[i])


def stored_rows(buffer, data):
    """For each slot, the first row of the task's data that has its image."""
    images = data.data.permute(0, 3, 1, 2) / 255
    return [int((images == image).flatten(1).all(1).nonzero()[0]) for image in buffer.get_all_data()[0]]
