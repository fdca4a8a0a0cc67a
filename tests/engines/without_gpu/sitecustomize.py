"""Without a GPU, PyTorch raises when SGLang asks for pinned memory for LoRA, and when it waits for one to sleep."""

import sys


def _unpinned(create):
    return lambda *args, pin_memory=False, **options: create(*args, **options)


if "--multiprocessing-fork" in sys.orig_argv:  # The process that renders /metrics has no time to import PyTorch.
    import torch

    torch.tensor, torch.zeros = _unpinned(torch.tensor), _unpinned(torch.zeros)
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.cuda.synchronize = lambda *_: None
