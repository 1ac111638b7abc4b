"""Tests of the driver, with small scripts for jobs: python3 -m unittest bench.test_suite"""

import io
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from . import chart, report, results, table
from .commands import Commands
from .jobs import Job, Outcome
from .results import Run
from .rows import MEDIUM, rows
from .schedule import Schedule

READY = """print('{"event": "ready"}', flush=True); input(); """
FIGURE = """print('a banner'); print('{"event": "bench", "name": "step", "ms": 2}', flush=True); """


class Scheduling(unittest.TestCase):
    def setUp(self) -> None:
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def outcomes(self, timeout: float, **scripts: str) -> dict[str, Outcome]:
        schedule = Schedule(self.work, timeout, io.StringIO())
        self.addCleanup(schedule.close)
        jobs = [Job(key, [sys.executable, "-c", script], is_peer=True) for key, script in scripts.items()]
        schedule.prepare(jobs)
        return {job.key: schedule.run(job) for job in jobs}

    def test_a_failure_has_its_reason_and_stops_nothing(self) -> None:
        got = self.outcomes(60, missing="import absent_package", late=READY + FIGURE + "1/0", fine=READY + FIGURE)
        self.assertEqual(got["missing"].error, "ModuleNotFoundError: No module named 'absent_package'")
        self.assertEqual(got["late"].error, "ZeroDivisionError: division by zero")
        self.assertEqual((got["late"].figures["step"]["ms"], got["fine"].figures["step"]["ms"], got["fine"].error), (2, 2, ""))

    def test_a_job_that_hangs_is_stopped(self) -> None:
        self.assertEqual(self.outcomes(0.1, slow="import time; time.sleep(600)")["slow"].error, "not ready after 0.1 s")
        job = Job("stuck", [sys.executable, "-c", "import time; time.sleep(600)"])
        self.assertEqual(Schedule(self.work, 0.1, io.StringIO()).run(job).error, "stopped after 0.1 s")

    def test_no_turn_begins_before_all_are_ready(self) -> None:
        slow = "import time; time.sleep(0.5); open('../prepared', 'w'); " + READY
        got = self.outcomes(60, first=READY + "open('../prepared')", second=slow)
        self.assertEqual(got["first"].error, "")

    def test_jobs_with_one_key_are_one_command(self) -> None:
        seen: dict[str, Job] = {}
        jobs = [job for row in rows(Commands()) for comparison in row.comparisons for job in comparison.jobs]
        for job in jobs:  # which grows
            self.assertEqual(seen.setdefault(job.key, job), job)
            jobs += [*job.after, *job.beside]


def step(ms: float, tokens: int = 4096) -> Outcome:
    return Outcome({f"step of {tokens} tokens": {"ms": ms, "peak_bytes": 2**30}})


def run(card: str, ours: Outcome, **peers: Outcome) -> Run:
    c = Commands()
    return Run(card, "", {c.step(MEDIUM).key: ours} | {c.peer_step(MEDIUM, stack).key: peers[stack] for stack in peers})


def speeds(*runs: Run) -> list[tuple[str, str, float | str]]:
    lines = [(e.line, e.run.card) for e in results.entries(runs) if e.line.title == MEDIUM.model]
    return [(line.comparison.peer, card, line.error or line.score) for line, card in lines]


class Reporting(unittest.TestCase):
    def test_each_ratio_is_from_one_run(self) -> None:
        old, new = run("A", step(50), graph=step(50), eager=step(100)), run("B", step(40), graph=step(60))
        self.assertEqual(speeds(old, new), [("graph", "B", 1.5), ("eager", "A", 2)])

    def test_only_a_peers_failure_gives_way_to_an_earlier_run(self) -> None:
        old, failed = run("A", step(50), graph=step(50)), Outcome(error="no")
        self.assertEqual(speeds(old, run("B", step(40), graph=failed)), [("graph", "A", 1)])
        self.assertEqual(speeds(old, run("B", failed, graph=step(60))), [("graph", "B", "heddle llama3-1b 2x2048: no")])

    def test_different_work_is_not_compared(self) -> None:
        self.assertEqual(speeds(run("A", step(50), graph=step(50, 2048))), [("graph", "A", "no figure of the same work")])

    def test_a_loss_is_shown_and_text_stays_text(self) -> None:
        entries = list(results.entries([run("<A&B>", step(50), graph=step(45), eager=Outcome(error="a|b\n<c>"))]))
        text = table.render(entries)
        self.assertIn(r"| llama3-1b | 50.00 ms | graph | 45.00 ms | **0.90×, short** | 1.10× | \<A\&B\> |", text)
        self.assertIn(r"a\|b \<c\>", text)
        self.assertLessEqual({"<A&B>", "0.90×"}, set(ElementTree.fromstring(chart.render(entries)).itertext()))

    def test_publishing_replaces_only_its_own_part(self) -> None:
        project = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (project / "docs").mkdir()
        for page in "README.md", "docs/performance.md":
            (project / page).write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
        runs = [run(card, step(50), graph=step(60)) for card in ("old", "new")]
        report.publish(runs, project)
        self.assertRegex((project / "docs/performance.md").read_text("utf-8"), r"(?s)^before\n(?!.*stale).*1\.20×.*\nafter\n$")
        self.assertEqual(results.load(project / "docs/bench.json"), runs[1:])
