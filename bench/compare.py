"""How the outcomes of two jobs become lines of a table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .jobs import Figure, Job, Outcome

STEP = "step.*"  # the names of training steps


@dataclass(frozen=True)
class Metric:
    """A field of the JSON lines, and the score that heddle's value and the peer's make."""

    field: str
    show: Callable[[float], str]
    score: Callable[[float, float], float]
    show_score: Callable[[float], str]
    more_is_better: bool
    shown: "Metric | None" = None  # whose values a table gives, if this one's would only repeat the score


def _ms(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 1000 else f"{value:#.4g} ms"


def _gib(count: float) -> str:
    return f"{count / 2**30:.1f} GiB"


def _own(ours: float, _: float) -> float:
    return ours


def _share(ours: float, theirs: float) -> float:
    return ours / theirs


def _more_or_less(share: float) -> str:
    percent = round(100 * (share - 1))
    return f"{abs(percent)}% {'more' if percent > 0 else 'less'}" if percent else "the same"


def _difference(field: str) -> Metric:
    return Metric(field, "{:.6f}".format, lambda ours, theirs: abs(ours / theirs - 1), "relative error {:.0e}".format, False)


SPEED = Metric("ms", _ms, lambda ours, theirs: theirs / ours, "{:.2f}×".format, True)
TIME = Metric("ms", _ms, _share, lambda share: f"{_more_or_less(share)} time", False)
MEMORY = Metric("peak_bytes", _gib, _share, _more_or_less, False)
BANDWIDTH = Metric("gb_per_s", "{:,.0f} GB/s".format, _share, "{:.0%}".format, True)
ARITHMETIC = Metric("tflops", "{:,.0f} TOP/s".format, _share, "{:.0%}".format, True)
WAIT = Metric("seconds", "{:.2f} s".format, _own, "{:.1f} s".format, False)
DURATION = Metric("ms", _ms, _own, _ms, False)
PEAK, DRIVER = (Metric(name, _gib, _own, _gib, False) for name in ("peak_bytes", "driver_bytes"))
FLOOR = Metric("share", "{:.0%}".format, _own, "{:.0%} of the floor's speed".format, True, shown=DURATION)
SHARE_OF_SPEED = Metric("ms", _ms, SPEED.score, "{:.0%} of its speed".format, True)
THROUGHPUT = Metric("tokens_per_s", "{:,.0f} tokens/s".format, _share, "{:.0%}".format, True)
LOSS, GRAD_NORM = _difference("loss"), _difference("grad_norm")


@dataclass(frozen=True)
class Comparison:
    """Heddle's figures whose names match `names`, each against the peer's of that name, or against the one that matches `baseline`.

    Names hold the sizes, so figures of different work are never compared. Each `{}` in the title stands for a group of `names`.
    """

    title: str
    metric: Metric
    ours: Job
    peer: str = ""
    theirs: Job | None = None
    goal: float | None = None
    names: str = STEP
    baseline: str = ""

    @property
    def jobs(self) -> list[Job]:
        return [self.ours, self.theirs] if self.theirs else [self.ours]

    @property
    def is_step_of_a_peer(self) -> bool:
        return self.names == STEP and any(job.is_peer for job in self.jobs)

    def ran_in(self, outcomes: Mapping[str, Outcome]) -> bool:
        """A peer that ended well without the baseline's figure was not asked for it."""
        if not all(job.key in outcomes for job in self.jobs):
            return False
        return not (self.theirs and self.baseline) or bool(outcomes[self.theirs.key].error or outcomes[self.theirs.key].find(self.baseline))

    def other(self, outcomes: Mapping[str, Outcome], name: str) -> Figure:
        """Returns the figure that heddle's of that name is set against: itself, if there is no other side."""
        return outcomes[(self.theirs or self.ours).key].find(self.baseline or re.escape(name))

    def lines(self, outcomes: Mapping[str, Outcome]) -> list["Line"]:
        """One line for each figure, and one more if a job failed."""
        lines = []
        for title, name, figure in self._ours(outcomes):
            other = self.other(outcomes, name)
            if figure.get(self.metric.field) and other.get(self.metric.field):
                lines.append(Line(self, title, figure, other))
        errors = [f"{job.key}: {outcomes[job.key].error}" for job in self.jobs if outcomes[job.key].error]
        if errors or not lines:
            lines.append(Line(self, self.title.replace("{}", "…"), error="; ".join(errors) or "no figure of the same work"))
        return lines

    def unmeasured(self, outcomes: Mapping[str, Outcome]) -> list["Line"]:
        """The lines to show when the peer has not run, with heddle's figures if there are any."""
        lines = [Line(self, title, figure) for title, _, figure in self._ours(outcomes)]
        return lines or [Line(self, self.title.replace("{}", "…"))]

    def _ours(self, outcomes: Mapping[str, Outcome]) -> list[tuple[str, str, Figure]]:
        figures = outcomes.get(self.ours.key, Outcome()).figures
        matches = filter(None, (re.fullmatch(self.names, name) for name in figures))
        return [(self.title.format(*match.groups()), match[0], figures[match[0]]) for match in matches]


@dataclass(frozen=True)
class Line:
    comparison: Comparison
    title: str
    ours: Figure = field(default_factory=dict)
    theirs: Figure = field(default_factory=dict)
    error: str = ""
    note: str = ""  # what a reader should know of a line that has its figures

    @property
    def measured(self) -> bool:
        return bool(self.ours and self.theirs) and not self.error

    def score_by(self, metric: Metric) -> float | None:
        ours, theirs = self.ours.get(metric.field), self.theirs.get(metric.field)
        return metric.score(ours, theirs) if ours and theirs else None

    @property
    def score(self) -> float:
        metric = self.comparison.metric
        return metric.score(self.ours[metric.field], self.theirs[metric.field])

    @property
    def meets_goal(self) -> bool:
        goal = self.comparison.goal
        return goal is None or (self.score >= goal if self.comparison.metric.more_is_better else self.score <= goal)
