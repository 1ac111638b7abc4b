"""The data, eval, finetune, generate and export commands of heddle, on transformers and PEFT.

    python3 -m bench.reference eval --model HuggingFaceTB/SmolLM2-135M-Instruct --data chat.jsonl --rows

It takes heddle's flags and prints heddle's JSON lines, so the two can be compared on any model.
It computes in fp32 on the CPU, never shuffles, and reads clean JSON Lines only.
"""

import argparse
import json
import tempfile
from typing import Any

import torch
import transformers as tf
from peft import PeftModel

IGNORED = -100


def emit(event: str, **fields: object) -> None:
    print(json.dumps(dict(event=event, **fields)), flush=True)


def load_model(args: argparse.Namespace) -> Any:
    quant = {}
    if args.quant == "nf4":
        quant["quantization_config"] = tf.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    model = tf.AutoModelForCausalLM.from_pretrained(  # only eager attention applies Gemma-2's cap
        args.model, dtype=torch.float32, attn_implementation="eager", device_map="cpu", **quant)
    if getattr(model, "is_loaded_in_4bit", False):
        model = model.dequantize().float()
    if args.adapter:
        model = PeftModel.from_pretrained(model, args.adapter, is_trainable=args.command == "finetune")
    return model


def encode_chat(tok: Any, messages: list[dict[str, str]]) -> tuple[list[int], list[int]]:
    text = tok.apply_chat_template(messages, tokenize=False)
    found = tok(text, add_special_tokens=False, return_offsets_mapping=True)
    ids, spans = found["input_ids"], found["offset_mapping"]
    special = {i for i, token in tok.added_tokens_decoder.items() if token.special}
    targets = [0] * len(ids)
    for turn, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        prompt = tok.apply_chat_template(messages[:turn], tokenize=False, add_generation_prompt=True)
        assert text.startswith(prompt)
        content = message["content"].strip()
        content_end = text.index(content, len(prompt)) + len(content)
        for at, (start, end) in enumerate(spans):
            targets[at] |= end > len(prompt)
            if start >= content_end and ids[at] in special:
                break
    return ids, targets


def encode_text(tok: Any, prompt: str, completion: str) -> tuple[list[int], list[int]]:
    found = tok(prompt + completion, return_offsets_mapping=True)
    ids, targets = found["input_ids"], [int(end > len(prompt)) for _, end in found["offset_mapping"]]
    return (ids, targets) if ids[-1] == tok.eos_token_id else (ids + [tok.eos_token_id], targets + [1])


def load_rows(args: argparse.Namespace, tok: Any) -> list[dict[str, list[int]]]:
    rows = []
    for line in open(args.data, encoding="utf-8"):
        row = json.loads(line)
        if "messages" in row:
            ids, targets = encode_chat(tok, row["messages"])
        else:
            ids, targets = encode_text(tok, row.get("prompt", ""), row.get("completion", row.get("text")))
        if args.train_on == "all":
            targets = [1] * len(ids)
        ids, targets = ids[:args.max_length], [0] + targets[1:args.max_length]
        if any(targets):
            rows.append(dict(input_ids=ids, labels=[i if t else IGNORED for i, t in zip(ids, targets, strict=True)]))
    return rows


def data(args: argparse.Namespace, tok: Any) -> None:
    for row in load_rows(args, tok):
        emit("row", ids=row["input_ids"], mask=[int(label != IGNORED) for label in row["labels"]])


@torch.no_grad()
def evaluate(args: argparse.Namespace, tok: Any) -> None:
    model, total, count = load_model(args).eval(), 0.0, 0
    for row in load_rows(args, tok):
        loss = model(**{key: torch.tensor([value]) for key, value in row.items()}, use_cache=False).loss.item()
        targets = sum(label != IGNORED for label in row["labels"])
        total, count = total + loss * targets, count + targets
        if args.rows:
            emit("row", loss=loss, targets=targets)
    emit("eval", loss=total / count, targets=count)


class InOrderTrainer(tf.Trainer):
    def _get_train_sampler(self, *_: object) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def log(self, logs: dict[str, float], *_: object) -> None:
        if "loss" in logs:
            emit("step", step=self.state.global_step, loss=logs["loss"],
                 grad_norm=logs["grad_norm"], lr=logs["learning_rate"])


def finetune(args: argparse.Namespace, tok: Any) -> None:
    assert args.adapter, "two runs can only be compared from the same starting adapter"
    tok.pad_token, tok.padding_side = tok.eos_token, "right"
    model = load_model(args)
    settings = tf.TrainingArguments(
        tempfile.mkdtemp(), use_cpu=True, per_device_train_batch_size=args.batch,
        gradient_accumulation_steps=args.accum, num_train_epochs=args.epochs, max_steps=args.steps,
        learning_rate=args.lr, lr_scheduler_type=args.schedule, warmup_steps=args.warmup,
        weight_decay=args.weight_decay, max_grad_norm=args.clip, optim="adamw_torch",
        logging_steps=1, save_strategy="no", report_to=[], disable_tqdm=True)
    trainer = InOrderTrainer(model, settings, tf.DataCollatorForSeq2Seq(tok), load_rows(args, tok))
    trainer.model_accepts_loss_kwargs = True
    trainer.compute_loss_func = lambda out, labels, num_items_in_batch: torch.nn.functional.cross_entropy(
        out.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), reduction="sum") / num_items_in_batch
    trainer.train()
    model.save_pretrained(args.out, save_embedding_layers=False)


def generate(args: argparse.Namespace, tok: Any) -> None:
    assert args.temperature == 0, "only greedy text can be compared"
    if args.raw or not tok.chat_template:
        ids = tok(args.prompt)["input_ids"]
    else:
        turn = [dict(role="user", content=args.prompt)]
        ids = tok.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)
    out = load_model(args).eval().generate(input_ids=torch.tensor([ids]), do_sample=False,
                                           max_new_tokens=args.max_tokens, repetition_penalty=args.repetition_penalty)
    emit("text", ids=out[0, len(ids):].tolist())


def export(args: argparse.Namespace, tok: Any) -> None:
    assert args.format == "merged"
    load_model(args).merge_and_unload().save_pretrained(args.out)
    tok.save_pretrained(args.out)


def main() -> None:
    commands = {"data": data, "eval": evaluate, "finetune": finetune, "generate": generate, "export": export}
    defaults = dict(model="", adapter="", quant="none", data="", out="", prompt="", format="merged",
                    train_on="responses", max_length=2048, batch=2, accum=4, epochs=1.0, steps=-1, lr=2e-4,
                    schedule="linear", warmup=0, weight_decay=0.0, clip=1.0, max_tokens=256,
                    temperature=0.0, repetition_penalty=1.0)
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", choices=commands)
    for name, value in defaults.items():
        parser.add_argument("--" + name.replace("_", "-"), type=type(value), default=value)
    for name in ("rows", "raw"):
        parser.add_argument("--" + name, action="store_true")
    args, _ = parser.parse_known_args()  # flags that choose a device or a code path change no result
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    commands[args.command](args, tf.PreTrainedTokenizerFast.from_pretrained(args.model))


if __name__ == "__main__":
    main()
