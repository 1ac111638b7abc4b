"""Runs of the suite as JSON, and the merging of several."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .commands import Commands
from .compare import Comparison, Line
from .jobs import Outcome
from .rows import rows
from .rows.row import INT8, MODELS, STEPS, Row


@dataclass
class Run:
    """The outcomes of jobs that ran on one machine, one after another."""

    card: str
    setting: str  # the rest of what a reader needs to repeat it, starting with heddle's version
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def version(self) -> str:
        """Heddle's release or, if Go made the version up from a commit, that commit."""
        return re.sub(r" v\S*\d{14}-([0-9a-f]{7})[0-9a-f]{5}", r" at commit \1", self.setting.partition(", ")[0])


@dataclass(frozen=True)
class Entry:
    row: Row
    line: Line
    run: Run | None  # None if neither side was measured

    @property
    def device(self) -> str:
        return self.run.card if self.run and not self.row.on_cpu else "CPU"


def save(runs: Sequence[Run], path: Path) -> None:
    draft = path.with_suffix(".draft")  # a run that is cut off leaves the last whole file
    draft.write_text(json.dumps([asdict(run) for run in runs], indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> list[Run]:
    return [
        Run(run["card"], run["setting"], {key: Outcome(**outcome) for key, outcome in run["outcomes"].items()})
        for run in json.loads(path.read_text(encoding="utf-8"))
    ]


def entries(runs: Sequence[Run]) -> Iterator[Entry]:
    """Each comparison from the last run that has both its sides, or as not measured if none has.

    If a peer failed, an earlier run in which it worked is shown. If heddle failed, the failure is.
    """
    for row in rows(Commands()):
        for comparison in row.comparisons:
            having = [run for run in runs if comparison.ran_in(run.outcomes)]
            peers = [job.key for job in comparison.jobs if job.is_peer]
            working = [run for run in having if not any(run.outcomes[key].error for key in peers)]
            if having:
                run = (working or having)[-1]
                yield from (Entry(row, line, run) for line in comparison.lines(run.outcomes))
            else:
                yield from _unmeasured(row, comparison, runs)


def _unmeasured(row: Row, comparison: Comparison, runs: Sequence[Run]) -> list[Entry]:
    """Heddle's side alone, from the last run that has it."""
    for run in reversed(runs):
        lines = comparison.unmeasured(run.outcomes)
        if lines[0].ours:
            return [Entry(row, line, run) for line in lines]
    return [Entry(row, line, None) for line in comparison.unmeasured({})]


def closest_peers(entries: Sequence[Entry]) -> list[Entry]:
    """For each training step, the measured peer over which heddle's speed-up is least."""
    steps = [e for e in entries if e.row.section in (STEPS, MODELS, INT8) and e.line.measured and e.line.comparison.is_step_of_a_peer]
    return [min(group, key=lambda e: e.line.score) for _, group in itertools.groupby(steps, lambda e: e.row.name)]
