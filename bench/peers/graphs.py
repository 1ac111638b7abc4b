"""Time workloads of `heddle bench graphs` in PyTorch: each variant eager and under torch.compile.

On a card each is replayed as a CUDA graph, as heddle's programs are, so that Python's speed does not count.
"""

import argparse
import contextlib
import fcntl
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from . import turn
from .dtypes import DTYPES
from .inputs import Inputs, Run, noise
from .workloads import WORKLOADS, Variant

WARM_UP, TIMED = 2, 3  # rounds


@dataclass
class Candidate:
    """A variant that has had its first run, or that has failed."""

    name: str
    run: Run | None = None
    figure: dict[str, Any] = field(default_factory=dict)


class TuningLock:
    """Keeps processes that get ready together from tuning kernels at the same time, and so choosing slow ones."""

    def __init__(self, path: str) -> None:
        self._path, self._held = path, False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if self._held or not self._path:
            yield
            return
        with open(self._path, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._held = True
            try:
                yield
            finally:
                self._held = False

    def guard_inductor(self) -> None:
        """Inductor takes seconds to import, so only a process that compiles calls this."""
        from torch._inductor.runtime.benchmarking import benchmarker
        benchmarker.benchmark_gpu = self.held()(benchmarker.benchmark_gpu)


@contextlib.contextmanager
def keeping_failure(candidate: Candidate) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        candidate.run, candidate.figure["error"] = None, turn.reason(error)


def prepare(args: argparse.Namespace, workload: str, variant: Variant, compiled: bool, lock: TuningLock) -> Candidate:
    mode = ", ".join(filter(None, [variant.label, "compiled" if compiled else "eager"]))
    candidate = Candidate(f"{workload}: {mode}", figure={"workload": workload, "mode": mode, "dtype": args.dtype})
    with keeping_failure(candidate):
        if compiled:
            lock.guard_inductor()
        candidate.run = variant.build(Inputs(args.device, DTYPES[args.dtype], args.small, compiled))
        with lock.held() if variant.tunes and not compiled else contextlib.nullcontext():
            results = [y.detach().double() for y in candidate.run()]
        projection = (results[0] * noise(0, 1, results[0].shape, args.device)).sum()
        # As text, like heddle's, because JSON has no number for a NaN.
        candidate.figure |= {"norms": [f"{y.norm():.8g}" for y in results], "projection": f"{projection:.8g}"}
    return candidate


def captured(run: Run) -> Callable[[], object]:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        run()
    return graph.replay


def median_seconds(run: Callable[[], object], duration: float, on_card: bool) -> float:
    """Times as heddle does: two single runs, and then three rounds that take about `duration` together."""
    times: list[float] = []
    while len(times) < WARM_UP + TIMED:
        runs = int(duration / TIMED / times[-1]) + 1 if len(times) >= WARM_UP else 1
        began = time.perf_counter()
        for _ in range(runs):
            run()
        if on_card:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / runs)
    return statistics.median(times[WARM_UP:])


def main(args: argparse.Namespace) -> None:
    on_card, lock = args.device == "cuda", TuningLock(args.lock)
    if on_card:
        torch.backends.cudnn.benchmark = True
        torch.cuda.set_stream(torch.cuda.Stream())  # a backward pass can be captured only on the stream of its first run
    candidates = [
        prepare(args, workload, variant, compiled, lock)
        for workload in args.workloads for variant in WORKLOADS[workload]
        for compiled in ([False, True] if variant.compiles and not args.eager else [False])
    ]

    def measure() -> None:
        for c in candidates:
            if c.run:
                with keeping_failure(c):
                    c.figure["ms"] = 1e3 * median_seconds(captured(c.run) if on_card else c.run, args.duration, on_card)
            turn.emit("graph", name=c.name, **c.figure)

    turn.take(args.wait, measure)


if __name__ == "__main__":
    parser = turn.parser(__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS, metavar="NAME")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--duration", type=float, default=0.12, help="in seconds, as for heddle bench graphs")
    parser.add_argument("--small", action="store_true", help="use tiny sizes")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--lock", default="", help="a file to lock while tuning, if other processes use the card")
    main(parser.parse_args())
