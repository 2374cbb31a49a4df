"""Turns a formula into a model that can be trained.

A formula gets parameters for the arguments that have a shape as their default, and returns tensors
whose elements all weigh differently in the loss.
"""

import inspect
import math

import torch
from torch import nn

BATCH, LENGTH, WORDS = 4, 7, 11
MODELS = {}


def draw():
    tokens = torch.randint(1, WORDS, (BATCH, LENGTH))
    real = torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (BATCH, 1))
    return {"x": torch.randn(BATCH, LENGTH, 6), "tokens": tokens * real, "real": real}


def flattened(results):
    if isinstance(results, torch.Tensor):
        return [results]
    return [each for part in results for each in flattened(part)]


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.names = function, dict(inspect.signature(function).parameters)
        self.shift = nn.Parameter(torch.zeros(BATCH, LENGTH, 6))  # shows the gradient of x
        for name, given in self.names.items():
            if isinstance(given.default, tuple):
                setattr(self, name, nn.Parameter(torch.randn(given.default)))
            elif given.default is not given.empty:
                setattr(self, name, given.default())

    def forward(self, x, tokens, real):
        data = {"x": x + self.shift, "tokens": tokens, "real": real}
        results = self.function(*[data[k] if k in data else getattr(self, k) for k in self.names])
        loss = (self.shift * x).mean()
        for number, result in enumerate(flattened(results)):
            weights = torch.arange(result.numel()).add(number).sin().add(0.3)
            loss = loss + (result.reshape(-1) * weights).sum() / math.sqrt(result.numel())
        return loss


def formula(function):
    MODELS[function.__name__] = lambda: (Formula(function), draw)
    return function


def sequential(name, *layers, shape=(BATCH, LENGTH, 6)):
    """Each layer is a function that makes it."""

    def function(x, net=lambda: nn.Sequential(*[make() for make in layers])):
        return net(x.reshape(shape))

    function.__name__ = name
    formula(function)
