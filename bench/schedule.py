"""The order in which jobs run: all get ready at once, and then each has the machine to itself."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from .jobs import Job, Outcome, Process


class Schedule:
    """`record` gets a job's key and its outcome: after each figure as if it were cut off there, and at its end."""

    def __init__(self, work: Path, timeout: float, log: TextIO) -> None:
        self.record: Callable[[str, Outcome], None] = lambda key, outcome: None
        self._work, self._timeout, self._log = work, timeout, log
        self._started: dict[str, Process] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._began = time.perf_counter()

    def prepare(self, jobs: Iterable[Job], timeout: float) -> None:
        """Returns once the peers have imported and compiled, and the checkpoints are written. Each has `timeout` seconds."""
        jobs = list(jobs)
        peers, slow = [job for job in jobs if job.is_peer], [other for job in jobs for other in job.beside]
        for job in [other for peer in peers for other in peer.after]:  # these are timed too, so they get an idle machine
            self.run(job)
        for job in slow + peers:
            self._start(job)
        for job in slow:
            self.run(job, timeout)
        for job in peers:
            self._started[job.key].await_ready(timeout)
        self._say("the peers are ready")

    def run(self, job: Job, timeout: float | None = None) -> Outcome:
        if job.key not in self._outcomes:
            process = self._start(job)
            outcome = self._outcomes[job.key] = process.finish(timeout or self._timeout)
            del self._started[job.key]
            self.record(job.key, outcome)
            print(f"== {job.key}\n{process.messages()}", file=self._log, flush=True)
            self._say(f"{job.key}: {outcome.seconds} s" + (f", failed: {outcome.error}" if outcome.error else ""))
        return self._outcomes[job.key]

    def close(self) -> None:
        for process in self._started.values():
            process.stop()

    def _start(self, job: Job) -> Process:
        if job.key not in self._started:
            for other in job.after:
                self.run(other)
            self._started[job.key] = Process(job, self._work, lambda so_far: self.record(job.key, replace(so_far, error="cut off")))
        return self._started[job.key]

    def _say(self, text: str) -> None:
        print(f"{time.perf_counter() - self._began:4.0f} s  {text}", file=sys.stderr, flush=True)
