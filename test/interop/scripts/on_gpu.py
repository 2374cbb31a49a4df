"""Provokes, without a GPU, what PyTorch does only for tensors on one."""

import torch


class OnGpu(torch.Tensor):
    """Computes on the host, but answers Adam's question as a CUDA tensor does."""

    is_cuda = True

    def __deepcopy__(self, memo):
        return self.clone()
