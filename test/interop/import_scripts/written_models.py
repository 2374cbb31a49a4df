"""The models of formulas/, which between them use every op that we translate."""

import torch

from formulas import MODELS, elementwise, layers, rearranging, reducing  # noqa: F401

DECAYS = {"without_slopes": 1.0}

if torch.__version__ < "2.7":  # which cannot export these
    del MODELS["spectral_norm"], MODELS["selections"]
