"""Tests of the driver, with small scripts for jobs: python3 -m unittest bench.test_suite"""

import io
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from . import chart, report, results
from .commands import Commands
from .graphs import disagreement
from .jobs import LATER_STEPS, Figure, Job, Outcome
from .results import Run
from .rows import choose, rows
from .rows.core import GRAPH_NAMES
from .rows.row import GRAPHS, MEDIUM, STEPS
from .schedule import Schedule
from .table import COLUMNS, Tables

READY = """print('{"event": "ready"}', flush=True); input(); """
FIGURE = """print('a banner'); print('{"event": "bench", "name": "step", "ms": 2}', flush=True); """


class Scheduling(unittest.TestCase):
    def setUp(self) -> None:
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def outcomes(self, timeout: float, **scripts: str) -> dict[str, Outcome]:
        schedule = Schedule(self.work, timeout, io.StringIO())
        self.addCleanup(schedule.close)
        jobs = [Job(key, [sys.executable, "-c", script], is_peer=True) for key, script in scripts.items()]
        schedule.prepare(jobs, timeout)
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

    def test_no_job_measures_before_all_are_ready(self) -> None:
        slow = "import time; time.sleep(0.5); open('../prepared', 'w'); " + READY
        got = self.outcomes(60, first=READY + "open('../prepared')", second=slow)
        self.assertEqual(got["first"].error, "")

    def test_each_figure_is_recorded_as_it_comes(self) -> None:
        schedule, recorded = Schedule(self.work, 60, io.StringIO()), []
        schedule.record = lambda key, outcome: recorded.append((key, list(outcome.figures), outcome.error))
        schedule.run(Job("job", [sys.executable, "-c", FIGURE]))
        self.assertEqual(recorded, [("job", ["step"], "cut off"), ("job", ["step"], "")])

    def test_a_fine_tunes_time_leaves_out_its_first_step(self) -> None:
        script = """for ms in 900, 12, 30, 10: print('{"event": "step", "ms": %d, "tokens": 5}' % ms)"""
        figures = Schedule(self.work, 60, io.StringIO()).run(Job("job", [sys.executable, "-c", script])).figures
        self.assertEqual((figures["step"]["ms"], figures[LATER_STEPS]["ms"]), (900, 12))

    def test_heddle_runs_when_its_peers_are_left_out(self) -> None:
        def sides(row: str, *without: str) -> list[str]:
            return [key.split()[0] for key in choose(Commands(), [row], set(without))]

        self.assertEqual(sides("gemma4", "unsloth"), ["heddle", "compile"])
        self.assertEqual(sides("1b-full", "graph"), ["heddle"])
        self.assertEqual(sides("int8", "all"), ["heddle", "heddle"])
        self.assertEqual(sides("int8", "gemma4:all", "int8:exact"), ["heddle", "fp8"])

    def test_jobs_with_one_key_are_one_command(self) -> None:
        seen: dict[str, Job] = {}
        jobs = [job for row in rows(Commands()) for comparison in row.comparisons for job in comparison.jobs]
        for job in jobs:  # the list grows as it is read
            self.assertEqual(seen.setdefault(job.key, job), job)
            jobs += [*job.after, *job.beside]


def step(ms: float, tokens: int = 4096, gib: int = 1) -> Outcome:
    return Outcome({f"step of {tokens} tokens": {"ms": ms, "peak_bytes": gib * 2**30}})


def run(card: str, ours: Outcome, **peers: Outcome) -> Run:
    c = Commands()
    return Run(card, "", {c.step(MEDIUM).key: ours} | {c.peer_step(MEDIUM, stack).key: peers[stack] for stack in peers})


def speeds(*runs: Run) -> list[tuple[str, str, float | str]]:
    entries = [e for e in results.entries(runs) if e.row.name == "1b" and (e.line.measured or e.line.error)]
    return [(e.line.comparison.peer, e.device, e.line.error or e.line.score) for e in entries]


def tables(*runs: Run) -> Tables:
    return Tables(list(results.entries(runs)))


class Reporting(unittest.TestCase):
    def test_each_ratio_is_from_one_run(self) -> None:
        old, new = run("A", step(50), graph=step(50), eager=step(100)), run("B", step(40), graph=step(60))
        self.assertEqual(speeds(old, new), [("graph", "B", 1.5), ("eager", "A", 2)])

    def test_lines_of_different_runs_say_so(self) -> None:
        old, new = run("A", step(50), eager=step(100)), run("B", step(40), graph=step(60))
        old.setting, new.setting = "heddle v1.0.0, torch 2", "heddle v1.0.1-0.20260102030405-0123456789ab+dirty, torch 2"
        text = tables(old, new).section(STEPS)
        self.assertRegex(text, r"CUDA graph \| 40.00 ms .* \| 1 \|\n(.*\n)*.*PEFT \| 50.00 ms .* \| 2 \|\n")
        self.assertIn("Run 1: B, heddle at commit 0123456+dirty. Run 2: A, heddle v1.0.0.", text)

    def test_only_a_peers_failure_gives_way_to_an_earlier_run(self) -> None:
        old, failed = run("A", step(50), graph=step(50)), Outcome(error="no")
        self.assertEqual(speeds(old, run("B", step(40), graph=failed)), [("graph", "A", 1)])
        self.assertEqual(speeds(old, run("B", failed, graph=step(60))), [("graph", "B", "heddle llama3-1b 2x2048: no")])

    def test_different_work_is_not_compared(self) -> None:
        self.assertEqual(speeds(run("A", step(50), graph=step(50, 2048))), [("graph", "A", "no figure of the same work")])

    def test_a_peer_that_has_not_run_is_listed(self) -> None:
        self.assertIn("| Llama-3.2-1B | Liger-Kernel | 50.00 ms |  | not measured |", tables(run("A", step(50))).section(STEPS))

    def test_the_headline_and_the_chart_show_the_closest_peer(self) -> None:
        measured = run("A", step(50, gib=3), graph=step(90), eager=step(200), liger=step(60, gib=2))
        headline = tables(measured).headline()
        self.assertIn("| Liger-Kernel | 50.00 ms | 60.00 ms | 1.20× | 3.0 GiB | 2.0 GiB | **50% more** |", headline)
        picture = chart.render(list(results.entries([measured])))
        self.assertLessEqual({"Liger-Kernel", "1.20× as fast", "50% more"}, set(ElementTree.fromstring(picture).itertext()))
        self.assertNotIn("CUDA graph", headline + picture)

    def test_a_loss_is_shown_and_text_stays_text(self) -> None:
        measured = run("<A&B>", step(50), graph=step(45), eager=Outcome(error="a|b\n<c>"))
        text = tables(measured).section(STEPS)
        for part in "| 50.00 ms | 45.00 ms | **0.90×, misses the goal** |", r"\<A\&B\>", r"a\|b \<c\>":
            self.assertIn(part, text)
        self.assertIn("<A&B>", "".join(ElementTree.fromstring(chart.render(list(results.entries([measured])))).itertext()))

    def test_publishing_replaces_only_its_own_parts(self) -> None:
        project = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (project / "docs").mkdir()
        for page, parts in ("README.md", ["headline"]), ("docs/performance.md", ["headline", *COLUMNS, "runs"]):
            marked = "".join(f"<!-- make bench writes the {part} from here -->\nstale\n<!-- to here -->\n" for part in parts)
            (project / page).write_text(f"before\n{marked}after\n")
        runs = [run(card, step(50), graph=step(60)) for card in ("old", "new")]
        report.publish(runs, project)
        for page in "README.md", "docs/performance.md":
            self.assertRegex((project / page).read_text("utf-8"), r"(?s)^before\n(?!.*stale).*1\.20×.*\nafter\n$")
        self.assertEqual(results.load(project / "docs/bench.json"), runs[1:])


def measured_row(name: str, *figures: dict[str, Figure]) -> str:
    """Returns the section of a row whose jobs gave these figures, in their order."""
    section = next(row.section for row in rows(Commands()) if row.name == name)
    return tables(Run("A", "", dict(zip(choose(Commands(), [name], set()), map(Outcome, figures), strict=False)))).section(section)


class Goals(unittest.TestCase):
    def test_a_limit_needs_no_peer(self) -> None:
        self.assertIn("| **200.0 ms, misses the goal** | 195.0 ms |", measured_row("gemma4", step(200).figures))
        decoded = {"decode 64 sequences": {"ms": 8, "share": 0.75}}
        self.assertIn("| 8.000 ms |  | 75% of the floor's speed |", measured_row("decode-64", decoded))

    def test_grpo_is_set_against_its_decoding_and_training(self) -> None:
        text = measured_row("grpo", {LATER_STEPS: {"ms": 5016}}, {LATER_STEPS: {"ms": 2000}}, {"decode 64 sequences": {"ms": 5}})
        self.assertIn("| 5,016 ms | 4,560 ms | 10% more time |", text)

    def test_short_rows_are_compared_by_tokens(self) -> None:
        text = measured_row("short", {"step of 900 tokens": {"tokens_per_s": 16000}}, {"step of 4096 tokens": {"tokens_per_s": 20000}})
        self.assertIn("| **80%, misses the goal** | 87% |", text)

    def test_memory_is_compared_only_if_it_is_counted_alike(self) -> None:
        ours, live = step(1, gib=9).figures, step(1, gib=8).figures
        self.assertIn("| Unsloth | 9.0 GiB |  | not measured |", measured_row("nf4-memory", ours, live))
        self.assertIn("| 9.0 GiB | 10.0 GiB | 10% less |", measured_row("nf4-memory", ours, live | {"allocator": {"peak_bytes": 10 * 2**30}}))


def graph(ms: float, norm: str = "100", projection: str = "7") -> Figure:
    return {"ms": ms, "norms": ["100", norm], "projection": projection, "dtype": "bf16", "compile_s": 4}


def graphs_run(card: str, ours: dict[str, Figure], error: str = "", **peers: dict[str, Figure]) -> Run:
    outcomes = {f"pytorch {name}": Outcome({mode: f | {"mode": mode} for mode, f in modes.items()}) for name, modes in peers.items()}
    return Run(card, "", outcomes | {"heddle graphs": Outcome(ours, error)})


class Graphs(unittest.TestCase):
    def test_the_fastest_way_counts_and_a_failed_one_is_named(self) -> None:
        ways: dict[str, Figure] = {"eager": graph(4), "compiled": graph(2), "other": {"error": "no capture"}}
        text = tables(graphs_run("A", {"sort": graph(1)}, sort=ways)).section(GRAPHS)
        self.assertIn("| 1.000 ms | 2.000 ms | compiled | 2.00× | 0.50× | **4.00 s** |", text)
        self.assertIn("Failed: pytorch sort: other: no capture", text)

    def test_the_means_say_what_they_leave_out(self) -> None:
        ours = {"colsum": graph(1), "argmax": graph(1), "sort": graph(1), "cumsum": graph(1, norm="50")}
        peers = {name: {"eager": graph(ms)} for name, ms in zip(ours, (2, 8, 0.5, 9), strict=True)}
        headline = tables(graphs_run("A", ours, "", **peers)).headline()
        self.assertIn("the core workloads (**only 2 of 16**) | 4.00×", headline)
        self.assertIn(f"all workloads (**only 3 of {len(GRAPH_NAMES)}**) | 2.00×", headline)

    def test_results_must_agree(self) -> None:
        self.assertEqual(disagreement(graph(1, "101", "9"), graph(1)), "")
        self.assertIn("result 2 is 110", disagreement(graph(1, "110"), graph(1)))
        self.assertIn("result 2 is NaN", disagreement(graph(1, "NaN"), graph(1)))
        self.assertIn("result 2", disagreement(graph(1) | {"norms": ["100"]}, graph(1)))
        self.assertIn("different elements", disagreement(graph(1, projection="90"), graph(1)))

    def test_a_run_of_some_workloads_replaces_only_those(self) -> None:
        block = {"eager": graph(2)}
        old = graphs_run("A", {"resnet_block": graph(1), "resnet_block_taps": graph(1)}, resnet_block=block)
        new = graphs_run("B", {"resnet_block": graph(1)}, resnet_block=block)
        cards = {e.line.title: e.device for e in results.entries([old, new]) if e.line.measured}
        self.assertEqual(cards, {"resnet_block": "B", "resnet_block_taps": "A"})

    def test_a_run_that_was_cut_off_shows_what_it_has(self) -> None:
        self.assertIn("| `sort` |  | 1.000 ms |  |  | not measured |", tables(graphs_run("A", {"sort": graph(1)}, "cut off")).section(GRAPHS))
