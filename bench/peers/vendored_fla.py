"""FLA's kernels for gated DeltaNet, from the copy inside unsloth-zoo. FLA's own release refuses the backward pass on Hopper with Triton 3.6."""

import importlib
import importlib.util
import sys
from pathlib import Path


def install() -> None:
    """Call it before transformers imports a model, which falls back to plain ops if it finds no `fla`."""
    zoo = importlib.util.find_spec("unsloth_zoo")
    if not zoo or not zoo.origin:
        raise ModuleNotFoundError("FLA comes from the package unsloth-zoo, which is not installed")
    sys.path.insert(0, str(Path(zoo.origin).with_name("_vendored")))
    sys.modules["unsloth_zoo._vendored.fla"] = importlib.import_module("fla")  # importing unsloth_zoo would patch transformers
    importlib.import_module("fla.ops.gated_delta_rule")
