"""What the suite compares, and the goals."""

from collections.abc import Sequence

from ..commands import Commands
from ..jobs import Job
from . import core, engine, int8, methods, models, settings, streaming
from .row import Row


def rows(c: Commands) -> list[Row]:
    return [row for part in (core, models, int8, settings, engine, methods, streaming) for row in part.rows(c)]


def choose(c: Commands, names: Sequence[str], without: set[str]) -> dict[str, Job]:
    """Returns the jobs of the named rows, or of all, by key. Heddle's side stays when `without` takes the other away."""
    by_name = {row.name: row for row in rows(c)}
    chosen: dict[str, Job] = {}
    for name in names or by_name:
        for comparison in by_name[name].comparisons:
            labels = [comparison.peer] + ["all"] * any(job.is_peer for job in comparison.jobs)
            skipped = any(without & {label, f"{name}:{label}"} for label in labels)
            chosen |= {job.key: job for job in ([comparison.ours] if skipped else comparison.jobs)}
    return chosen
