"""Llama-3-8B's step under common settings, and beside the first release's."""

from dataclasses import replace

from ..commands import Commands, Step
from ..compare import MEMORY, SPEED, STEP, THROUGHPUT, TIME, Comparison
from .row import LARGE, SETTINGS, Row

SHORT = Step("llama3-8b", 12, lengths="30-200", batch=8)


def rows(c: Commands) -> list[Row]:
    plain, dropout, nf4 = c.step(LARGE), replace(LARGE, dropout=0.05), replace(LARGE, quant="nf4")
    return [
        Row("release", SETTINGS, [Comparison("The default step", SPEED, plain, "release", c.released_step(LARGE), 1.04)]),
        Row("dropout", SETTINGS, [
            Comparison("Dropout of 0.05", TIME, c.step(dropout), "no-dropout", plain, 1.10),
            Comparison("Dropout of 0.05", SPEED, c.step(dropout), "graph", c.peer_step(dropout, "graph")),
        ]),
        Row("short", SETTINGS, _short(c, "Short rows", SHORT, 0.87)),
        Row("short-nf4", SETTINGS, _short(c, "Short rows in NF4", replace(SHORT, quant="nf4"), 0.77)),
        Row("nf4-memory", SETTINGS, [
            Comparison("The allocator's peak in NF4", MEMORY, c.step(nf4), "unsloth", c.peer_step(nf4, "unsloth"), 1, baseline="allocator"),
        ]),
    ]


def _short(c: Commands, title: str, step: Step, goal: float) -> list[Comparison]:
    return [Comparison(title, THROUGHPUT, c.step(step), "long", c.step(LARGE), goal, baseline=STEP)]
