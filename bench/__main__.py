"""Time heddle beside its peers, and write the results, a table and a chart.

    python3 -m bench run --heddle ./heddle             every row
    python3 -m bench run 8b attention --without eager,liger,unsloth
    python3 -m bench run gemma4 decode-64 --without all    heddle's side alone
    python3 -m bench run graphs --only sort,stencil
    python3 -m bench report a.json b.json --publish    merge runs into the docs
"""

import argparse
import contextlib
import datetime
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from . import report, results, shapes
from .commands import Commands
from .jobs import ROOT, Outcome
from .results import Run
from .rows import choose, rows
from .rows.core import GRAPH_NAMES, RESNET_NAMES
from .schedule import Schedule

PACKAGES = ["torch", "transformers", "peft", "triton", "liger_kernel", "bitsandbytes", "unsloth", "trl"]


def measure(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="heddle-bench-")))
        log = stack.enter_context((args.out / "bench.log").open("w", encoding="utf-8"))
        schedule = stack.enter_context(contextlib.closing(Schedule(work, args.timeout, log)))
        commands = Commands(args.heddle, work, args.device, args.threads, args.trial, frozenset(args.only), args.release)
        if args.trial:
            shapes.write_tiny(work)
        chosen = choose(commands, args.rows, args.without | (set() if args.release else {"release"}))
        run = describe(commands, schedule)

        def record(key: str, outcome: Outcome) -> None:
            if key in chosen:
                run.outcomes[key] = outcome
                results.save([run], args.out / "bench.json")

        schedule.record = record
        schedule.prepare(chosen.values(), args.ready)
        while args.start_after and not args.start_after.exists():
            time.sleep(0.2)
        for job in chosen.values():
            schedule.run(job)
    print(report.show([run], args.out))
    failed = any(run.outcomes[key].error for key, job in chosen.items() if not job.is_peer)
    disagreed = any(entry.line.error and entry.line.theirs for entry in results.entries([run]))
    return int(failed or disagreed)


def describe(commands: Commands, schedule: Schedule) -> Run:
    version, devices = (schedule.run(job) for job in commands.describe())
    names = {figure["id"].partition(":")[0]: name for name, figure in reversed(devices.figures.items())}
    if version.error or commands.device not in names:
        raise SystemExit(version.error or devices.error or f"heddle finds no {commands.device} device")
    setting = [f"heddle {version.figures['version']['revision']}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            setting.append(f"{package} {metadata.version(package)}")
    if commands.device == "cuda" and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"]
        setting.append("driver " + subprocess.run(query, capture_output=True, text=True).stdout.strip())
    setting += [f"{commands.threads} threads of {names['cpu']}", str(datetime.date.today())]
    card = names[commands.device].removeprefix("NVIDIA ")
    return Run("a trial" if commands.trial else card, ", ".join(setting))


def merge(args: argparse.Namespace) -> int:
    runs = [run for path in args.files for run in results.load(path)]
    print(report.show(runs, args.out))
    if args.publish:
        report.publish(runs, ROOT)
    return 0


def parse() -> argparse.Namespace:
    known = rows(Commands())
    names, peers = [row.name for row in known], sorted({c.peer for row in known for c in row.comparisons} - {""})
    parser = argparse.ArgumentParser("python3 -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", help="measure", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    run.set_defaults(command=measure)
    run.add_argument("rows", nargs="*", help=f"in the order given; all if none is: {', '.join(names)}")
    run.add_argument("--heddle", default="./heddle", help="the executable")
    run.add_argument("--without", type=lambda text: set(text.split(",")), default=set(),
                     help=f"peers to skip, in all rows or as ROW:PEER in one: {', '.join(peers)}; or all, for those that are not heddle")
    run.add_argument("--release", default="", type=lambda path: path and os.path.abspath(path), help="the first release's executable, for the row release")
    run.add_argument("--only", type=lambda text: set(text.split(",")), default=set(),
                     help="the workloads to time in the rows graphs and resnet; heddle bench graphs --help lists them")
    run.add_argument("--timeout", type=float, default=120, help="seconds for each measurement")
    run.add_argument("--ready", type=float, default=600, help="seconds for the peers to import and compile")
    run.add_argument("--start-after", type=Path, metavar="FILE", help="let the peers get ready beside other work, and measure once this file exists")
    run.add_argument("--threads", type=int, default=os.cpu_count(), help="for both sides of the rows on the CPU")
    run.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="for the other rows")
    run.add_argument("--trial", action="store_true", help="test the suite itself, on tiny workloads")

    merged = commands.add_parser("report", help="render saved results")
    merged.set_defaults(command=merge)
    merged.add_argument("files", nargs="+", type=Path, help="bench.json files; a later one's figures win")
    merged.add_argument("--publish", action="store_true", help="also write them into docs/ and the README")

    for command in run, merged:
        command.add_argument("--out", type=Path, default=Path("out/bench"), help="the folder for the results")
    args = parser.parse_args()
    if args.command is measure:
        pairs = {f"{row.name}:{peer}" for row in known for peer in ["all", *(c.peer for c in row.comparisons)]}
        if unknown := [*(set(args.rows) - set(names)), *(args.without - {"all", *peers} - pairs), *(args.only - {*GRAPH_NAMES, *RESNET_NAMES})]:
            run.error(f"no such row, peer or workload: {', '.join(unknown)}")
        if not (found := shutil.which(args.heddle)):
            run.error(f"{args.heddle} is no executable; run make build")
        if args.release and not shutil.which(args.release):
            run.error(f"{args.release} is no executable")
        args.heddle = os.path.abspath(found)
    return args


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the peers are stopped too
    arguments = parse()
    arguments.out.mkdir(parents=True, exist_ok=True)
    sys.exit(arguments.command(arguments))
