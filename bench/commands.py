"""The command lines of heddle and of the peers, which give both the same work."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import shapes
from .jobs import ROOT, Job, output_of

REWARDED = "^[a-m]"  # the samples that GRPO rewards, which are some of a random model's and not all


@dataclass(frozen=True)
class Step:
    """A training step to time. As many steps come before the timed ones, to warm up."""

    model: str
    steps: int
    lengths: str = "2048"
    batch: int = 2
    quant: str = "none"
    full: bool = False  # whether it trains all weights
    on_cpu: bool = False
    matmul: str = ""
    target: str = ""
    dropout: float = 0
    modules: str = ""  # those that have an adapter; all linear layers if it is empty

    @property
    def flags(self) -> list[str]:
        """The flags that differ from their defaults."""
        values = {"matmul": self.matmul, "target": self.target, "dropout": self.dropout, "modules": self.modules}
        return [f"--{name}={value}" for name, value in values.items() if value] + ["--full"] * self.full

    def __str__(self) -> str:
        notes = [self.quant] * (self.quant != "none") + [flag.removeprefix("--") for flag in self.flags] + ["cpu"] * self.on_cpu
        return " ".join([self.model, f"{self.batch}x{self.lengths}", *notes])


@dataclass(frozen=True)
class Decoding:
    """A step of generation to time, in which each sequence has `context` tokens and gets one more."""

    model: str
    sequences: int = 1
    context: int = 64
    quant: str = "none"
    adapters: int = 0
    on_cpu: bool = False
    gguf: bool = False  # whether the base is the file that llama.cpp gets

    def __str__(self) -> str:
        notes = [self.quant] * (self.quant != "none") + [f"adapters={self.adapters}"] * bool(self.adapters) + ["cpu"] * self.on_cpu
        return " ".join(["decode", self.model + ".gguf" * self.gguf, f"{self.sequences}x{self.context}", *notes])


@dataclass(frozen=True)
class Rollout:
    """The samples of a GRPO step. A random model seldom stops early, so each has about `tokens` tokens."""

    model: str
    prompts: int
    samples: int  # of each prompt
    prompt_tokens: int
    tokens: int

    def __str__(self) -> str:
        return f"grpo {self.model} {self.prompts}x{self.samples}x{self.prompt_tokens}+{self.tokens}"


@dataclass(frozen=True)
class Commands:
    heddle: str = "heddle"
    work: Path = Path()
    device: str = "cuda"
    threads: int = 1
    # A trial takes tiny models, short rows and tiny graphs. It tests the suite, and its figures mean nothing.
    trial: bool = False
    only: frozenset[str] = frozenset()  # the workloads of `heddle bench graphs` to time; all if it is empty
    release: str = ""  # the first release's executable

    def step(self, step: Step, max_memory: str = "") -> Job:
        argv = ["bench", "step", "--model", self._random(step.model), "--data", self._data(step.lengths),
                "--duration", "100ms", *self._step_flags(step)]
        if max_memory:
            argv += ["--max-memory", max_memory]
        return Job(f"heddle {step} {max_memory}".strip(), self._heddle(*argv), self._threads(step.on_cpu))

    def released_step(self, step: Step) -> Job:
        return replace(replace(self, heddle=self.release).step(step), key=f"release {step}")

    def finetune(self, step: Step, *flags: str) -> Job:
        """A whole fine-tune, for the settings that `heddle bench step` lacks. Only its first step warms up."""
        argv = ["finetune", "--model", self._random(step.model), "--data", self._data(step.lengths), "--accum", "1",
                "--out", "out", *self._step_flags(step), *flags]
        return Job(" ".join([f"heddle finetune {step}", *flags]), self._heddle(*argv))

    def peer_step(self, step: Step, stack: str, checkpointing: bool = False) -> Job:
        rows = self._rows(step.lengths)
        loads = step.quant != "none"  # otherwise the peer draws its weights on the device
        model = self._exported(step.model) if loads else self._config(step.model)
        argv = ["--model", str(model), "--rows", str(output_of(rows.key, self.work)), *self._step_flags(step)]
        if stack != "unsloth":
            argv += ["--stack", stack] + ["--checkpointing"] * checkpointing
        return Job(f"{stack} {step}", self._peer("unsloth_step" if stack == "unsloth" else "step", *argv),
                   self._peer_env() | self._threads(step.on_cpu), is_peer=True, after=[rows], beside=[self._export(step.model)] * loads)

    def decode(self, d: Decoding) -> Job:
        model, exports = self._gguf(d.model) if d.gguf else (self._random(d.model), [])
        argv = ["bench", "decode", "--model", model, *self._decode_flags(d), "--quant", d.quant,
                "--adapters", str(d.adapters), "--duration", "100ms", *self._device_flags(d.on_cpu)]
        return Job(f"heddle {d}", self._heddle(*argv), self._threads(d.on_cpu), beside=exports)

    def peer_decode(self, d: Decoding) -> Job:
        argv = ["--model", str(self._config(d.model)), *self._decode_flags(d), *self._device_flags(d.on_cpu)]
        return Job(f"batching {d}", self._peer("batching", *argv), self._peer_env(), is_peer=True)

    def llama_cpp(self, d: Decoding) -> Job:
        model, exports = self._gguf(d.model)
        argv = ["--model", model, *self._decode_flags(d), "--threads", str(self.threads)]
        return Job(f"llama.cpp {d}", self._peer("llama_cpp", *argv), self._peer_env(), is_peer=True, beside=exports)

    def grpo(self, r: Rollout, *flags: str, steps: int) -> Job:
        job = self.finetune(Step(r.model, steps, str(r.prompt_tokens), r.prompts), "--reward", f"regex:{REWARDED}",
                            "--generations", str(r.samples), "--max-tokens", self._tokens(r.tokens), *flags)
        return replace(job, key=" ".join([f"heddle {r}", *flags]))

    def peer_grpo(self, r: Rollout, peer: str) -> Job:
        argv = ["--model", str(self._config(r.model)), "--batch", str(r.prompts), "--generations", str(r.samples),
                "--context", self._tokens(r.prompt_tokens), "--max-tokens", self._tokens(r.tokens), "--reward", REWARDED,
                *self._device_flags(False), *["--batching"] * (peer == "trl-batching")]
        env = self._peer_env() | ({"TRITON_INTERPRET": "1"} if self.device == "cpu" else {})  # TRL's head is a Triton kernel
        return Job(f"{peer} {r}", self._peer("grpo", *argv), env, is_peer=True)

    def kernels(self, suite: str, seconds: float, dtype: str = "bf16", only: str = "") -> tuple[Job, Job]:
        """Returns heddle's job and the peer's."""
        flags = ["--device", self.device, "--dtype", dtype if self.device != "cpu" else "fp32"]
        seconds = 0.001 if self.trial else seconds
        ours = self._heddle("bench", suite, *flags, "--duration", f"{seconds}s", "--only", only)
        theirs = self._peer("kernels", suite, *flags, "--duration", str(seconds))
        return Job(f"heddle {suite}", ours), Job(f"pytorch {suite}", theirs, self._peer_env(), is_peer=True)

    def older_int8(self, target: str) -> Job:
        """The int8 matmuls in an older target's code, and the loop of its instruction."""
        argv = ["bench", "int8", "--device", self.device, "--target", target, "--duration", "0.001s" if self.trial else "0.2s"]
        return Job(f"heddle int8 {target}", self._heddle(*argv))

    def chosen(self, workloads: Sequence[str]) -> list[str]:
        return [name for name in workloads if not self.only or name in self.only]

    def graphs(self, workloads: Sequence[str], on_cpu: bool = False) -> Job:
        argv = ["bench", "graphs", *workloads, *self._graph_flags(on_cpu), "--duration", f"{self._graph_seconds(on_cpu)}s"]
        return Job("heddle graphs" + " cpu" * on_cpu, self._heddle(*argv), {"CUDA_CACHE_DISABLE": "1"} | self._threads(on_cpu))

    def peer_graph(self, workload: str, ours: Job, on_cpu: bool = False) -> Job:
        """It starts after heddle's job, whose times to compile need an idle machine."""
        argv = [workload, *self._graph_flags(on_cpu), "--duration", str(self._graph_seconds(on_cpu)),
                "--lock", str(self.work / "tuning.lock"), *["--eager"] * (on_cpu or self.trial)]
        # There are more of these processes than cores, so each compiles in one thread.
        env = self._peer_env() | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"} | self._threads(on_cpu)
        return Job(f"pytorch {workload}", self._peer("graphs", *argv), env, is_peer=True, after=[ours])

    def start_up(self, model: str) -> tuple[Job, Job]:
        """A fine-tune that starts with heddle's cache and the driver's empty, and the same one again."""
        argv = self._finetune(self._random(model), "started", "--steps", "2")
        env = {"XDG_CACHE_HOME": str(self.work / "cache"), "CUDA_CACHE_PATH": str(self.work / "driver-cache")}
        cold = Job("heddle cold start", argv, env)
        return cold, Job("heddle warm start", argv, env, after=[cold])

    def gradient(self, model: str, dtype: str) -> tuple[Job, Job]:
        """One step from a checkpoint and an adapter that has been trained a little: heddle's, and PEFT's in fp32."""
        export, rows, adapter = self._export(model), self._rows("2048"), str(self.work / "adapter")
        train = Job("heddle adapter", self._finetune(self._random(model), adapter, "--steps", "4", "--lr", "1e-3"))
        flags = ["--adapter", adapter, "--dtype", dtype, "--steps", "1", "--shuffle=false"]
        ours = self._finetune(str(self._exported(model)), "stepped", *flags)
        theirs = self._peer("gradient", "--model", str(self._exported(model)), "--adapter", adapter,
                            "--rows", str(output_of(rows.key, self.work)), "--batch", "2", "--device", self.device)
        return (Job(f"heddle gradient {dtype}", ours, after=[train], beside=[export]),
                Job("peft gradient", theirs, self._peer_env(), is_peer=True, after=[rows], beside=[export]))

    def describe(self) -> list[Job]:
        return [Job(command, self._heddle(command)) for command in ("version", "devices")]

    def _threads(self, on_cpu: bool) -> dict[str, str]:
        return dict.fromkeys(["GOMAXPROCS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self.threads)) if on_cpu else {}

    def _graph_flags(self, on_cpu: bool) -> list[str]:
        return [*self._device_flags(on_cpu), *["--small"] * self.trial]

    def _graph_seconds(self, on_cpu: bool) -> float:
        return 0.001 if self.trial else 1.5 if on_cpu else 0.12

    def _device_flags(self, on_cpu: bool) -> list[str]:
        device = "cpu" if on_cpu else self.device
        return ["--device", device, "--dtype", "fp32" if device == "cpu" else "bf16"]

    def _step_flags(self, step: Step) -> list[str]:
        device = ["--device", self.device] if step.target else self._device_flags(step.on_cpu)  # a target chooses its own dtype
        return ["--batch", str(step.batch), "--steps", str(2 if self.trial else step.steps), "--quant", step.quant, *device, *step.flags]

    def _decode_flags(self, d: Decoding) -> list[str]:
        return ["--batch", str(d.sequences), "--context", self._tokens(d.context)]

    def _finetune(self, model: str, out: str, *flags: str) -> list[str]:
        return self._heddle("finetune", "--model", model, "--data", self._data("2048"), "--batch", "2", "--accum", "1",
                            "--device", self.device, "--out", str(self.work / out), "--overwrite", *flags)

    def _rows(self, lengths: str) -> Job:
        return Job(f"rows {lengths}", self._heddle("data", "--data", self._data(lengths)))

    def _export(self, model: str) -> Job:
        argv = ["--model", self._random(model), "--device", self.device, "--dtype", "bf16"]
        return Job(f"export {model}", self._heddle("export", *argv, "--out", str(self._exported(model))))

    def _exported(self, model: str) -> Path:
        return self.work / model

    def _config(self, model: str) -> Path:
        return (shapes.tiny_folder(self.work) if self.trial else shapes.FOLDER) / model

    def _gguf(self, model: str) -> tuple[str, list[Job]]:
        """Returns the path of the model in Q8_0, and the jobs that write it."""
        folder = self.work / f"{model}-gguf"
        export = self._heddle("export", "--model", self._random(model), "--device", "cpu", "--format", "gguf", "--type", "Q8_0", "--out", str(folder))
        return str(folder / "model.gguf"), [Job(f"export {model} gguf", export)]

    def _random(self, model: str) -> str:
        return f"random:{self._config(model) if self.trial else model}"

    def _data(self, lengths: str) -> str:
        return "random:" + "-".join(self._tokens(int(n)) for n in lengths.split("-"))

    def _tokens(self, count: int) -> str:
        return str(max(count // 25, 2) if self.trial else count)

    def _heddle(self, *argv: str) -> list[str]:
        return [self.heddle, *argv, "--json"]

    def _peer(self, module: str, *argv: str) -> list[str]:
        return [sys.executable, "-m", f"bench.peers.{module}", *argv, "--wait"]

    def _peer_env(self) -> dict[str, str]:
        paths = [str(ROOT), *(os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p)]
        return {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1", "UNSLOTH_DISABLE_STATISTICS": "1",
                "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4"}  # several peers compile at once
