"""Record the losses and gradients of TRL's trainers for the cases below, in trl.json.

    python record.py

The model is llama with llama-lora. That is the reference, and the policy has its B matrices times GROWTH.
The teacher is llama alone. The trainers are given fixed samples in place of their own.
"""

import json
import pathlib
import tempfile

import datasets
import peft
import torch
import transformers
import trl

HERE = pathlib.Path(__file__).parent
GROWTH, MAX_TOKENS, GENERATIONS, EOS = 1.5, 12, 3, 403


def said(role, text):
    return [{"role": role, "content": text}]


QUESTIONS = ["who wove it?", "count the red spools", "the ferry"]
PAIRS = [dict(prompt=said("user", q), chosen=said("assistant", a), rejected=said("assistant", b)) for q, a, b in
         zip(QUESTIONS, ["the weaver", "12 spools, then 7", "left"], ["an old robot did", "none", "sold 365 paper boats"], strict=True)]
LABELLED = [dict(prompt=q + ":", completion=" " + a, label=label) for q, a, label in
            zip(QUESTIONS, ["the weaver counted", "12", "has hidden 7 keys"], [True, False, True], strict=True)]
PROMPTS = [dict(prompt=said("user", q)) for q in QUESTIONS]
# The second and the fifth sample are truncated, and the last prompt's rewards are all equal.
SAMPLES = [[(11 * i * i + 5 * i + 17 * k) % 400 for i in range(n - 1)] + [EOS if n < MAX_TOKENS else 9]
           for k, n in enumerate([5, 12, 2, 7, 12, 9, 3, 4, 6])]
REWARDS = [1.0, 0.0, 0.25, -2.0, 3.0, 0.5, 0.1, 0.1, 0.1]

DPO_LOSSES = "sigmoid hinge ipo sigmoid_norm nca_pair bco_pair sppo_hard apo_zero apo_down discopop".split()
CASES = [("DPO", dict(loss_type=[name], beta=0.2)) for name in DPO_LOSSES] + [
    ("KTO", dict(loss_type="kto", beta=0.2, desirable_weight=0.7, undesirable_weight=1.5)),
    ("KTO", dict(loss_type="apo_zero_unpaired", beta=0.1, desirable_weight=1, undesirable_weight=1)),
    ("GRPO", dict(loss_type="dapo")),
    ("GRPO", dict(loss_type="grpo", beta=0.3, vllm_importance_sampling_mode="token_truncate", mask_truncated_completions=True)),
    ("GRPO", dict(loss_type="dr_grpo", scale_rewards="none", temperature=0.7, vllm_importance_sampling_mode="sequence_truncate")),
    ("GRPO", dict(loss_type="cispo", beta=0.1, scale_rewards="batch", temperature=1.3, vllm_importance_sampling_mode="token_mask")),
    ("Distillation", dict(beta=1.0)),
    ("Distillation", dict(beta=0.0, temperature=2.0)),
    ("Distillation", dict(beta=0.3, temperature=0.8)),
]


def load():
    return transformers.AutoModelForCausalLM.from_pretrained(HERE / "llama", dtype=torch.float32, attn_implementation="eager")


def trainer_of(method, settings, rows, batch, **more):
    tok = transformers.AutoTokenizer.from_pretrained(HERE / "llama")
    tok.pad_token = tok.eos_token
    model = peft.PeftModel.from_pretrained(load(), HERE / "llama-lora", is_trainable=True)
    config = getattr(trl, method + "Config")(
        output_dir=tempfile.mkdtemp(), use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[],
        per_device_train_batch_size=batch, **settings)
    trainer = getattr(trl, method + "Trainer")(
        model=model, args=config, train_dataset=datasets.Dataset.from_list(rows), processing_class=tok, **more)
    trainer.current_gradient_accumulation_steps = 1
    for name, p in model.named_parameters():
        if "lora_B.default" in name:
            p.data *= GROWTH
    model.train()
    return trainer


def preference_loss(method, settings):
    trainer = trainer_of(method, settings, PAIRS if method == "DPO" else LABELLED, 3)
    loss = trainer._compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)), False)
    names = {"rewards/margins": "margin", "rewards/accuracies": "accuracy", "kl": "kl"}
    return trainer, loss, names, {}


def grpo_loss(_, settings):
    settings = settings | dict(num_generations=GENERATIONS, max_completion_length=MAX_TOKENS)
    trainer = trainer_of("GRPO", settings, PROMPTS, len(SAMPLES), reward_funcs=lambda **_: REWARDS)
    sampled = []

    def generate(prompts, *_):
        """The sampler is off by a little, and for the first sample by more than the correction's limit."""
        for k, (prompt, sample) in enumerate(zip(prompts, SAMPLES, strict=True)):
            logits = trainer.model(input_ids=torch.tensor([prompt + sample])).logits[0, len(prompt) - 1:-1]
            exact = (logits / trainer.temperature).log_softmax(-1)[range(len(sample)), sample].tolist()
            sampled.append([round(x + 0.1 * ((i + k) % 3 - 1) - 1.5 * (i + k == 0), 4) for i, x in enumerate(exact)])
        return SAMPLES, sampled, None

    trainer._generate_single_turn = generate
    inputs = trainer._generate_and_score_completions([dict(p) for p in PROMPTS for _ in range(GENERATIONS)])
    trainer.use_vllm = True  # for its correction
    names = {"kl": "kl", "frac_reward_zero_std": "frac_reward_zero_std", "sampling/sampling_logp_difference/mean": "logprob_gap"}
    if settings.get("scale_rewards") == "batch":  # TRL then gives this figure for the batch, and heddle still for the groups
        del names["frac_reward_zero_std"]
    return trainer, trainer._compute_loss(trainer.model, inputs), names, dict(sampled=sampled)


def distillation_loss(method, settings):
    trainer = trainer_of(method, settings | dict(max_completion_length=MAX_TOKENS), PROMPTS, 3, teacher_model=load())
    trainer._generate_single_turn = lambda *_: SAMPLES[::GENERATIONS]
    inputs = trainer._generate_and_score_completions([dict(p) for p in PROMPTS])
    return trainer, trainer._compute_loss(trainer.model, inputs, None)[0], {}, {}


def record(method, settings):
    compute = dict(GRPO=grpo_loss, Distillation=distillation_loss).get(method, preference_loss)
    trainer, loss, names, more = compute(method, settings)
    loss.backward()
    # A weight's gradient is recorded as its product with cos(0), cos(1) and so on.
    grads = {name.replace(".default", ""): p.grad.flatten().double() for name, p in trainer.model.named_parameters() if p.grad is not None}
    gradient = [float(f"{g @ torch.arange(len(g)).double().cos():.6g}") for _, g in sorted(grads.items())]
    metrics = {ours: trainer._metrics["train"][theirs][0] for theirs, ours in names.items() if theirs in trainer._metrics["train"]}
    return dict(method=method, settings=settings, loss=loss.item(), metrics=metrics, gradient=gradient) | more


datasets.Dataset.shuffle = lambda self, *_, **__: self  # KTOTrainer shuffles before it pairs rows
inputs = dict(trl=trl.__version__, growth=GROWTH, max_tokens=MAX_TOKENS, pairs=PAIRS, labelled=LABELLED, prompts=PROMPTS,
              samples=SAMPLES, rewards=REWARDS)
lines = ",\n".join(json.dumps(record(*case)) for case in CASES)
(HERE / "trl.json").write_text(f'{json.dumps(inputs)[:-1]}, "cases": [\n{lines}\n]}}\n')
