"""A network and its data, made by arithmetic so that they are the same in every release."""

import torch

BATCHES = 3


def wave(phase, *shape):
    count = torch.Size(shape).numel()
    return torch.arange(count, dtype=torch.float64).mul(1.7).add(phase).sin().float().view(shape)


def add_layers(module):
    module.first, module.second = torch.nn.Linear(4, 6), torch.nn.Linear(6, 2)
    for phase, parameter in enumerate(module.parameters()):
        parameter.data.copy_(wave(phase, *parameter.shape) / 2)
    return module


def batches():
    return list(wave(0.3, BATCHES, 5, 4))


def loss(module, batch):
    return (module.second(module.first(batch).tanh()) - batch[:, :2]).square().mean()


def take_step(module, optimizer, batch):
    optimizer.zero_grad()
    loss(module, batch).backward()
    optimizer.step()


def weights(module):
    """As Python floats, which JSON carries exactly."""
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).tolist()
