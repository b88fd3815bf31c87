"""The private names behind PyTorch's CUDA streams and memory."""

import functools
from typing import Any

import torch

from braze import _native


class Cuda:
    """What only a CUDA build of PyTorch has, without the checks of the public wrappers."""

    def __init__(self) -> None:
        native: Any = torch._C
        self.enter, self.leave = native._cuda_exchangeDevice, native._cuda_maybeExchangeDevice
        # These three work on the current device.
        self.empty_strided = native._dynamo.guards._empty_strided_cuda
        self.allocate = native._cuda_cudaCachingAllocator_raw_alloc
        self.free = native._cuda_cudaCachingAllocator_raw_delete

    @staticmethod
    def settings(index: int) -> "_native.GpuSettings":
        native: Any = torch._C
        return (
            index,
            native._cuda_getCurrentRawStream(index),
            native._get_fp32_precision_getter("cuda", "matmul") == "tf32",
            native._get_fp32_precision_getter("cuda", "conv") == "tf32",
            native._get_deterministic_algorithms() or native._get_cudnn_deterministic(),
        )


@functools.cache
def shared_cuda() -> Cuda:
    """Also lends PyTorch's allocator to the extension."""
    torch.cuda.init()
    cuda = Cuda()
    _native.gpu_use_allocator(cuda.allocate, cuda.free)
    return cuda
