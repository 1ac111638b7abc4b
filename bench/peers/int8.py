"""x·Wᵀ in int8 with a scale for each row and column, as a persistent Triton kernel that loads by TMA."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


class Tiling(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


TILINGS = [Tiling(128, 256, 128, 8, 3), Tiling(256, 128, 128, 8, 3), Tiling(128, 128, 128, 4, 4)]  # the fastest is reported


@triton.jit
def _matmul(x, w, x_scale, w_scale, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PROGRAMS: tl.constexpr):
    BAND: tl.constexpr = 8  # the rows of tiles that take a column of tiles together, so that it stays in the cache
    rows, cols = m // M, n // N
    for tile in tl.range(tl.program_id(0), rows * cols, PROGRAMS, flatten=True):
        first, within = tile // (BAND * cols) * BAND, tile % (BAND * cols)
        height = tl.minimum(rows - first, BAND)
        top, left = (first + within % height) * M, within // height * N
        sums = tl.zeros((M, N), tl.int32)
        for at in range(k // K):
            sums = tl.dot(x.load([top, at * K]), w.load([left, at * K]).T, sums, out_dtype=tl.int32)
        y = sums.to(tl.float32) * tl.load(x_scale + top + tl.arange(0, M))[:, None] * tl.load(w_scale + left + tl.arange(0, N))[None, :]
        out.store([top, left], y.to(out.dtype))


def matmul(t: Tiling, programs: int, dtype: torch.dtype, x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
    (m, k), n = x.shape, len(w)
    assert m % t.m == n % t.n == k % t.k == 0
    out, tiles = x.new_empty(m, n, dtype=dtype), TensorDescriptor.from_tensor
    _matmul[programs,](tiles(x, [t.m, t.k]), tiles(w, [t.n, t.k]), x_scale, w_scale, tiles(out, [t.m, t.n]), m, n, k,
                       t.m, t.n, t.k, programs, num_warps=t.warps, num_stages=t.stages)
    return out


def cublas(x: Tensor, w: Tensor, *_: Tensor) -> Tensor:
    """It cannot apply the scales, and is not charged for them."""
    return torch._int_mm(x, w.t())


def inputs(m: int, n: int, k: int, device: str) -> list[Tensor]:
    codes = [(30 * torch.randn(rows, k, device=device)).clamp(-127, 127).to(torch.int8) for rows in (m, n)]
    return codes + [torch.randn(rows, device=device) for rows in (m, n)]


def check(got: Tensor, x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> None:
    want = cublas(x, w) * x_scale[:, None] * w_scale
    error = ((got - want).norm() / want.norm()).item()
    if not error < max(torch.finfo(got.dtype).eps, 1e-5):
        raise ArithmeticError(f"the Triton kernel is off by {error:.1e}")
