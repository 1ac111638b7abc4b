"""What all peers share: their flags, their JSON lines, and waiting for their turn to measure."""

import argparse
import gc
import json
import os
import sys
import traceback
from collections.abc import Callable


def parser(doc: str | None) -> argparse.ArgumentParser:
    p = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    p.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    p.add_argument("--wait", action="store_true", help="get ready, and measure after a line on standard input")
    return p


def emit(event: str, **fields: object) -> None:
    print("\n" + json.dumps(dict(event=event, **fields)), flush=True)  # a library may have left its line open


def emit_decoding(sequences: int, seconds: float) -> None:
    """Reports a step of generation under the name that `heddle bench decode` gives it."""
    emit("bench", name=f"decode {sequences} sequences" if sequences > 1 else "decode one token", ms=seconds * 1e3)


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def take(wait: bool, measure: Callable[[], None], warm_up: Callable[[], None] = lambda: None) -> None:
    """Measures, and ends the process.

    With `wait` it first warms up, while the other peers do, so that little is left to compile when it is told to measure.
    """
    if wait:
        try:
            warm_up()
        except Exception:  # The peers share the card's memory and may run out of it. Any other error will recur in measure.
            traceback.print_exc()
        gc.collect()
        if torch := sys.modules.get("torch"):  # which llama.cpp's peer does not need
            torch.cuda.empty_cache()
        emit("ready")
        if not sys.stdin.readline():
            return
    status = 0
    try:
        measure()
    except Exception as error:
        traceback.print_exc()
        emit("failed", reason=reason(error))
        status = 1
    sys.stderr.flush()
    os._exit(status)  # PyTorch takes seconds to shut down
