"""Time the workloads of `heddle bench`, under its names and by its rules, in cuBLAS, cuDNN, torch.compile and Triton."""

import argparse
import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import turn
from .dtypes import DTYPES

Function = Callable[..., object]
WARM_UP, TIMED = 2, 5  # rounds


@dataclass(frozen=True)
class Workload:
    name: str
    elements: int  # that it must read and write
    inputs: Callable[[], Sequence[Tensor]]
    candidates: Sequence[Function]  # the fastest one is reported
    compute_bound: bool = True


@dataclass(frozen=True)
class Bench:
    device: str
    dtype: torch.dtype
    duration: float

    def scaled(self, gpu: int, cpu: int) -> int:
        return gpu if self.device == "cuda" else cpu

    def random(self, *shapes: Sequence[int]) -> Callable[[], list[Tensor]]:
        return lambda: [torch.randn(shape, device=self.device, dtype=self.dtype) for shape in shapes]

    def matmul(self) -> Iterator[Workload]:
        hidden, mlp, rank = 4096, 14336, 16
        m, vocabulary = self.scaled(4096, 128), self.scaled(128256, 8016)
        weights = [(hidden, hidden), (1024, hidden), (mlp, hidden), (hidden, mlp), (vocabulary, hidden)]
        for out, width in weights:
            yield from (self.one_matmul(m, out, width, True), self.one_matmul(m, width, out, False))
        for width in hidden, mlp:
            yield from (self.one_matmul(m, rank, width, True), self.one_matmul(m, rank, width, False))

    def one_matmul(self, m: int, n: int, k: int, transposed: bool) -> Workload:
        layout, weight, f = ("NT", (n, k), F.linear) if transposed else ("NN", (k, n), torch.mm)
        elements = m * k + k * n + m * n
        compute_bound = 2 * m * n * k > 100 * elements * self.dtype.itemsize
        return Workload(f"matmul {layout} {m}x{n}x{k}", elements, self.random((m, k), weight), [f], compute_bound)

    def warm_up(self) -> None:
        """Heats the card with the matmul that heddle calibrates with before its first workload."""
        n = self.scaled(8192, 1024)
        w = self.one_matmul(n, n, n, True)
        self.median(w.candidates[0], [w.inputs()], self.duration)

    def attention(self) -> Iterator[Workload]:
        def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if self.device == "cuda" else contextlib.nullcontext():
                by_head = (x.transpose(1, 2) for x in (q, k, v))
                return F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True).transpose(1, 2)

        def both(*inputs: Tensor) -> object:
            leaves = [x.detach().requires_grad_() for x in inputs[:-1]]
            return torch.autograd.grad(forward(*leaves), leaves, inputs[-1])

        length = self.scaled(2048, 256)
        for dim in 128, 64:
            q, kv = (2, length, 32, dim), (2, length, 8, dim)
            name, elements = f"attention 2x{length} head {dim}", 4 * length * (32 + 8) * dim
            yield Workload(f"{name} forward", elements, self.random(q, kv, kv), [forward])
            yield Workload(f"{name} both", 3 * elements, self.random(q, kv, kv, q), [both])

    def fused(self) -> Iterator[Workload]:
        rows, cols = self.scaled(65536, 4096), 4096
        matrix, weight = (rows, cols), (cols,)
        # In a CUDA graph, clone becomes a node for the copy engine, which may be slower than a kernel.
        yield Workload("copy", 2 * rows * cols, self.random(matrix), [torch.clone, torch.neg], False)
        functions: list[tuple[str, int, int, Callable[..., Tensor]]] = [
            ("rmsnorm", 1, 1, lambda w, x: F.rms_norm(x, weight, w, 1e-5)),
            ("layernorm", 2, 1, lambda w, b, x: F.layer_norm(x, weight, w, b, 1e-5)),
            ("softmax", 0, 1, lambda x: x.softmax(-1)),
            ("swiglu", 0, 2, lambda x, y: F.silu(x) * y),
            ("geglu", 0, 2, lambda x, y: F.gelu(x, approximate="tanh") * y),
        ]
        for name, weights, matrices, f in functions:
            shapes = [weight] * weights + [matrix] * matrices
            forward, backward = (torch.compile(g, dynamic=False, fullgraph=True) for g in (f, backward_of(f, weights)))
            yield Workload(f"{name} forward", (matrices + 1) * rows * cols, self.random(*shapes), [forward], False)
            yield Workload(f"{name} backward", (2 * matrices + 1) * rows * cols, self.random(*shapes, matrix), [backward], False)

    def dequant(self) -> Iterator[Workload]:
        from . import dequant
        length = self.scaled(262144, 1024)
        for bits in 2, 4, 8:
            inputs = functools.partial(dequant.inputs, length, bits, self.device, self.dtype)
            candidates = [functools.partial(dequant.scores, tiling) for tiling in dequant.TILINGS]
            elements = (dequant.GROUPS * (dequant.DIM * bits // (8 * self.dtype.itemsize) + 2) + dequant.HEADS) * length
            yield Workload(f"dequant scores {length} at {bits} bits", elements, inputs, candidates)
            x = inputs()
            for candidate in candidates:
                dequant.check(candidate(*x), *x)

    def int8(self) -> Iterator[Workload]:
        from . import int8
        hidden, keys, mlp, m = 4096, 1024, 14336, self.scaled(4096, 128)
        kernels = []
        if self.device == "cuda":
            programs = torch.cuda.get_device_properties().multi_processor_count
            kernels = [functools.partial(int8.matmul, tiling, programs, self.dtype) for tiling in int8.TILINGS]
        for n, k in (hidden, hidden), (keys, hidden), (hidden, keys), (mlp, hidden), (hidden, mlp):
            inputs = functools.partial(int8.inputs, m, n, k, self.device)
            x = inputs()
            for kernel in kernels:
                int8.check(kernel(*x), *x)
            yield Workload(f"int8 matmul {m}x{n}x{k}", (m + n) * k // self.dtype.itemsize + m * n, inputs, [int8.cublas, *kernels])

    def compile(self, w: Workload) -> None:
        for f in w.candidates:
            f(*w.inputs())

    def report(self, w: Workload) -> None:
        """A small workload takes several sets of inputs in turn, so that it does not find them in the cache."""
        moved = w.elements * self.dtype.itemsize
        sets = [w.inputs() for _ in range(min(self.scaled(256 << 20, 0) // moved + 1, 16))]
        best, duration = 0, self.duration if w.compute_bound else self.duration / 3
        if len(w.candidates) > 1:
            best = min(range(len(w.candidates)), key=lambda i: self.median(w.candidates[i], sets, duration / 20))
        seconds = self.median(w.candidates[best], sets, duration)
        turn.emit("bench", name=w.name, ms=seconds * 1e3, gb_per_s=moved / seconds / 1e9, candidate=best)

    def median(self, f: Function, sets: Sequence[Sequence[Tensor]], duration: float) -> float:
        """Returns the seconds of a call. Each round is long enough to hide the synchronisation at its end."""
        run = self.replayable(lambda: [f(*inputs) for inputs in sets])

        def mean_of(runs: int) -> float:
            began = time.perf_counter()
            for _ in range(runs):
                run()
            if self.device == "cuda":
                torch.cuda.synchronize()
            return (time.perf_counter() - began) / runs

        times = [mean_of(1) for _ in range(3)]
        for _ in range(WARM_UP + TIMED):
            times.append(mean_of(int(duration / TIMED / times[-1]) + 1))
        return statistics.median(times[-TIMED:]) / len(sets)

    def replayable(self, run: Function) -> Function:
        """On a card this captures a CUDA graph, as heddle's programs are, so that Python's speed does not count."""
        if self.device != "cuda":
            return run
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(2):
                run()
        with torch.cuda.graph(graph, stream=stream):
            run()
        return graph.replay


def backward_of(f: Callable[..., Tensor], frozen: int) -> Function:
    """Returns a function for the gradients of all but f's first `frozen` inputs. Its last argument is the result's gradient."""
    return lambda *x: torch.func.vjp(lambda *rest: f(*x[:frozen], *rest), *x[frozen:-1])[1](x[-1])


def main(args: argparse.Namespace) -> None:
    bench = Bench(args.device, DTYPES[args.dtype], args.duration)

    def each(action: Callable[[Workload], None]) -> None:
        for workload in getattr(bench, args.suite)():
            action(workload)

    def measure() -> None:
        bench.warm_up()
        each(bench.report)

    turn.take(args.wait, measure, lambda: each(bench.compile))


if __name__ == "__main__":
    parser = turn.parser(__doc__)
    parser.add_argument("suite", choices=["matmul", "int8", "attention", "fused", "dequant"])
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--duration", type=float, default=0.5, help="in seconds, as for heddle bench")
    main(parser.parse_args())
