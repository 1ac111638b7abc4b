"""Processes that print JSON lines, and the figures in those lines."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

Figure = dict[str, Any]  # the fields of a JSON line
LATER_STEPS = "later steps"  # the name of a figure with the median time of a fine-tune's steps after the first


@dataclass(frozen=True)
class Job:
    """A command. Jobs with the same key are the same job, which runs once."""

    key: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    # A peer starts early, says when it is ready, and measures once it is told to.
    is_peer: bool = False
    after: Sequence["Job"] = ()  # jobs that end before this one starts
    beside: Sequence["Job"] = ()  # slow jobs that it needs, which may run while the peers get ready


@dataclass
class Outcome:
    """What a job printed: the first line of each name, with the `seconds` after which it came."""

    figures: dict[str, Figure] = field(default_factory=dict)
    error: str = ""
    seconds: float = 0

    def find(self, pattern: str) -> Figure:
        """Returns the first figure whose name matches, or an empty one."""
        return next((figure for name, figure in self.figures.items() if re.fullmatch(pattern, name)), {})


def output_of(key: str, work: Path) -> Path:
    """The file that keeps a job's standard output."""
    return work / key.replace(" ", "_") / "output.jsonl"


class Process:
    """A running job. It has a process group of its own, so that its compilers end with it."""

    def __init__(self, job: Job, work: Path, on_figure: Callable[[Outcome], None]) -> None:
        """Starts the job. Another thread calls `on_figure` after each of its figures."""
        self.outcome, self._on_figure = Outcome(), on_figure
        self._output = output_of(job.key, work)
        self._output.parent.mkdir()  # it also runs there, since Unsloth writes code into its working folder
        self._messages = self._output.with_suffix(".log")
        self._settled = threading.Event()  # it is ready, or will never be
        self._began = time.perf_counter()
        with self._messages.open("w") as messages:
            self._child = subprocess.Popen(
                job.argv, env={**os.environ, **job.env}, cwd=self._output.parent, process_group=0,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages, text=True, errors="replace")
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._child.stdout
        steps: list[float] = []
        with self._child.stdout as lines, self._output.open("w") as copy:
            for line in lines:
                seconds = time.perf_counter() - self._began
                copy.write(line)
                try:
                    figure = json.loads(line)
                    event = figure.pop("event")
                except (ValueError, KeyError, AttributeError, TypeError):  # some library's banner
                    continue
                self.outcome.figures.setdefault(figure.pop("name", event), {**figure, "seconds": round(seconds, 3)})
                if event == "ready":
                    self._settled.set()
                elif event == "step":
                    steps.append(figure["ms"])
                    if later := steps[1:]:
                        self.outcome.figures[LATER_STEPS] = {"ms": statistics.median_high(later), "tokens": figure["tokens"]}
                elif event in ("bench", "graph"):
                    self._on_figure(self.outcome)
        self._settled.set()

    def await_ready(self, timeout: float) -> None:
        """Stops a peer that is not ready within `timeout` seconds of its start."""
        if not self._settled.wait(self._began + timeout - time.perf_counter()):
            self.outcome.error = f"not ready after {timeout:g} s"
            self.stop()

    def finish(self, timeout: float) -> Outcome:
        """Tells the job to measure, and waits for it to end."""
        assert self._child.stdin
        began = time.perf_counter()
        with contextlib.suppress(BrokenPipeError), self._child.stdin as stdin:
            stdin.write("go\n")
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.outcome.error = f"stopped after {timeout:g} s"
        self.stop()
        self._reader.join(timeout)
        if self._child.returncode and not self.outcome.error:
            self.outcome.error = self._reason()
        self.outcome.seconds = round(time.perf_counter() - began, 1)
        return self.outcome

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def messages(self) -> str:
        return self._messages.read_text(errors="replace")

    def _reason(self) -> str:
        if failure := self.outcome.figures.pop("failed", None):
            return str(failure["reason"])
        if self._child.returncode < 0:
            return f"killed by signal {-self._child.returncode}"
        return (self.messages().strip().splitlines() or [f"exit status {self._child.returncode}"])[-1]
