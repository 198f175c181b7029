"""Run a kernel on torch's own threads. A second pool would fight the first for the cores."""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import TypeAlias

import torch
from llvmlite import binding
from torch import Tensor

# A kernel gets these words: the step, the first sample, the counts of samples and nodes, and then for each tensor its
# address and its strides by step, first sample, sample and node.
LEADING_WORDS, WORDS_A_TENSOR = 4, 5

Kernel: TypeAlias = binding.ExecutionEngine  # it owns the machine code of one function, named "kernel"


@cache
def openmp() -> ctypes.CDLL | None:
    """The OpenMP that torch is linked to, or None where kernels cannot run."""
    try:
        binding.check_jit_execution()
        library = ctypes.CDLL(torch._C.__file__)
        library.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    except (OSError, AttributeError):
        return None
    return library


class Launch:
    """A kernel with its tensors, so that a call costs little. Each tensor's last axis is contiguous.

    Of a sequence [step, sample, node, column], a call sees one step and some samples. A tensor with three axes is seen
    from its start.
    """

    def __init__(self, kernel: Kernel, tensors: Sequence[Tensor], nodes: int) -> None:
        words, library = [0, 0, 0, nodes], openmp()
        for tensor in tensors:
            *by_step, by_sample, by_node, by_column = tensor.stride()
            if not tensor.is_cpu or (tensor.numel() and not tensor.data_ptr()):
                raise RuntimeError(f"the input is in the CPU's memory, but another tensor is not ({tensor.device})")
            if by_column != 1 and tensor.shape[-1] > 1 and tensor.numel():
                raise RuntimeError("a kernel's tensors must have a contiguous last axis")
            words += tensor.data_ptr(), *((*by_step, by_sample) if by_step else (0, 0)), by_sample, by_node
        assert library
        self._owners, self.words = (kernel, tensors), array("q", words)
        code, data = kernel.get_function_address("kernel"), self.words.buffer_info()[0]
        self._start = partial(library.GOMP_parallel, code, data, torch.get_num_threads(), 0)

    def __call__(self, step: int, samples: range) -> None:
        words = self.words
        words[0], words[1], words[2] = step, samples.start, len(samples)
        self._start()


class Moving:
    """A kernel argument whose address follows a product's result, since oneDNN cannot be told where to put that."""

    def __init__(self, stand_in: Tensor, launches: Iterable[Launch]) -> None:
        """The launches were given `stand_in`, or views of it, which are known by their addresses."""
        self._stand_in, self._result, start = stand_in, stand_in, stand_in.data_ptr()
        self._places = [
            (launch.words, at, launch.words[at] - start)
            for launch in launches
            for at in range(LEADING_WORDS, len(launch.words), WORDS_A_TENSOR)
            if 0 <= launch.words[at] - start < stand_in.nbytes
        ]

    def point_at_product(self, multiply: Callable[[Tensor], Tensor], rows: Tensor) -> None:
        del self._result  # so that the next one gets its memory, which is still in the cache
        self._follow(multiply(rows).contiguous())

    def point_at_stand_in(self) -> None:
        self._follow(self._stand_in)

    def _follow(self, result: Tensor) -> None:
        self._result, start = result, result.data_ptr()
        for words, at, offset in self._places:
            words[at] = start + offset
