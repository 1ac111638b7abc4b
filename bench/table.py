"""The results as Markdown tables."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .compare import MEMORY, SPEED, Line, Metric
from .jobs import Figure
from .results import Entry, Run, closest_peers
from .rows.core import COMPILE_GOAL, CORE, GRAPH_NAMES, MEAN_GOAL
from .rows.row import (
    CHECKS,
    ENGINE,
    GRAPHS,
    INT8,
    KERNELS,
    METHODS,
    MODELS,
    PEERS,
    RESNET,
    SETTINGS,
    STEPS,
    STREAMING,
)

UNMEASURED = "not measured"


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Line], str]
    numeric: bool = True


def _text(text: str) -> str:
    """Keeps a message or a name from being read as markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _bold(text: str, against_us: bool) -> str:
    return f"**{text}**" if against_us else text


def _value(figure: Figure, metric: Metric) -> str:
    metric = metric.shown or metric
    return metric.show(figure[metric.field]) if figure.get(metric.field) else ""


def _result(line: Line) -> str:
    if not line.measured:
        return "**failed**" if line.error else UNMEASURED
    metric = line.comparison.metric
    shown = metric.show_score(line.score)
    return _bold(shown, metric is SPEED and round(line.score, 2) < 1) if line.meets_goal else f"**{shown}, misses the goal**"


def _memory_result(line: Line) -> str:
    share = line.score_by(MEMORY)
    return "" if share is None else _bold(MEMORY.show_score(share), round(share, 2) > 1)


def _compile_time(line: Line) -> str:
    seconds = line.ours.get("compile_s")
    return "" if seconds is None else _bold(f"{seconds:.2f} s", seconds > COMPILE_GOAL)


def _goal(line: Line) -> str:
    goal = line.comparison.goal
    return "" if goal is None else line.comparison.metric.show_score(goal)


def _title(heading: str) -> Column:
    return Column(heading, lambda line: _text(line.title), False)


def _peer(heading: str) -> Column:
    return Column(heading, lambda line: PEERS[line.comparison.peer], False)


def _ours(heading: str) -> Column:
    return Column(heading, lambda line: _value(line.ours, line.comparison.metric))


def _theirs(heading: str) -> Column:
    return Column(heading, lambda line: _value(line.theirs, line.comparison.metric) if line.comparison.theirs else "")


GOAL, SPEED_UP = Column("Goal", _goal), Column("Speed-up", _result)
STEP_COLUMNS = [
    _ours("Heddle's time"), _theirs("Peer's time"), SPEED_UP,
    Column("Heddle's memory", lambda line: _value(line.ours, MEMORY)),
    Column("Peer's memory", lambda line: _value(line.theirs, MEMORY)),
    Column("Heddle uses", _memory_result),
]
GRAPH_COLUMNS = [
    Column("Workload", lambda line: f"`{line.title}`", False),
    Column("What it is", lambda line: _text(line.ours.get("about", "")), False),
    _ours("Heddle"), _theirs("PyTorch"), Column("PyTorch's fastest", lambda line: _text(line.theirs.get("mode", "")), False),
    SPEED_UP, GOAL,
]
OTHER_COLUMNS = [_peer("Compared with"), _ours("Heddle"), _theirs("The other"), Column("Result", _result), GOAL]
COLUMNS = {
    STEPS: [_title("Training step"), _peer("Peer"), *STEP_COLUMNS, Column("Speed-up goal", _goal)],
    **{section: [_title("Measurement"), *OTHER_COLUMNS] for section in (MODELS, INT8, SETTINGS, ENGINE, METHODS, STREAMING)},
    GRAPHS: [*GRAPH_COLUMNS, Column("Heddle compiles in", _compile_time)],
    RESNET: GRAPH_COLUMNS,
    KERNELS: [_title("Kernel"), *OTHER_COLUMNS],
    CHECKS: [_title("Measurement"), *OTHER_COLUMNS],
}


class Tables:
    """Renders the parts of a report. Runs have the same numbers in all of them."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._runs = _runs_of(entries)

    def section(self, name: str) -> str:
        """Returns a section's table, or nothing if none of it has run."""
        entries = [e for e in self._entries if e.row.section == name]
        if not _runs_of(entries):
            return ""
        return self._table(COLUMNS[name], entries)

    def headline(self) -> str:
        """Returns each training step beside its closest peer, and the means of the graphs."""
        closest = closest_peers(self._entries)
        table = self._table([_title("Training step"), _peer("Closest peer"), *STEP_COLUMNS], closest) if closest else ""
        return "\n".join(filter(None, [table, self._means()]))

    def settings(self) -> str:
        return "".join(f"- Run {self._number(run)}: {_text(run.card)}, {_text(run.setting)}\n" for run in self._runs)

    def _table(self, columns: Sequence[Column], entries: Sequence[Entry]) -> str:
        """A table whose lines come from several runs says which each is from."""
        mixed = len(_runs_of(entries)) > 1
        rows = [[c.heading for c in columns] + ["Run"] * mixed, ["--:" if c.numeric else "---" for c in columns] + ["--:"] * mixed]
        rows += [[c.cell(e.line) for c in columns] + [str(self._number(e.run)) if e.run else ""] * mixed for e in entries]
        problems = dict.fromkeys(_text(problem) for e in entries for problem in (e.line.error, e.line.note) if problem)
        return "\n".join([
            *(f"| {' | '.join(row)} |" for row in rows), "", self._origin(entries),
            *[""] * bool(problems), *(f"- Failed: {problem}" for problem in problems), "",
        ])

    def _origin(self, entries: Sequence[Entry]) -> str:
        def describe(run: Run) -> str:
            devices = dict.fromkeys(e.device for e in entries if e.run is run)
            return f"Run {self._number(run)}: {_text(' and '.join(devices))}, {_text(run.version)}."

        return " ".join(describe(run) for run in _runs_of(entries))

    def _means(self) -> str:
        measured = [e for e in self._entries if e.row.section == GRAPHS and e.line.measured]
        lines = []
        for what, names in ("the core workloads", CORE), ("all workloads", GRAPH_NAMES):
            if entries := [e for e in measured if e.line.title in names]:
                mean = statistics.geometric_mean(e.line.score for e in entries)
                count = str(len(names)) if len(entries) == len(names) else f"**only {len(entries)} of {len(names)}**"
                cells = [f"{what} ({count})", _bold(SPEED.show_score(mean), round(mean, 2) < 1), SPEED.show_score(MEAN_GOAL)]
                lines.append(f"| {' | '.join([*cells, self._origin(entries)])} |\n")
        head = "| Other graphs, the geometric mean of | Speed-up over PyTorch | Goal | Measured in |\n| --- | --: | --: | --- |\n"
        return head + "".join(lines) if lines else ""

    def _number(self, run: Run) -> int:
        return next(i for i, other in enumerate(self._runs, 1) if other is run)


def _runs_of(entries: Sequence[Entry]) -> list[Run]:
    return list({id(e.run): e.run for e in entries if e.run}.values())
