"""PEFT and Trainer give a sharded model one process's numbers."""

import copy
import os

import peft
import pytest
import torch
import transformers
from transformers import Trainer, TrainingArguments

import tileweave.torch as tw
from ranks import on_ranks
from references import assert_near
from tiny_models import IDS, build, configure

LORA = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False}
HEADS = {
    "r": 4,
    "target_modules": ["q_proj", "embed_tokens"],
    "modules_to_save": ["k_norm", "o_proj", "lm_head"],
}
ADAPTERS = {
    "llama": lambda: peft.LoraConfig(**LORA, lora_dropout=0.2),
    "gpt2": lambda: peft.LoraConfig(**LORA, fan_in_fan_out=True),
    "qwen3_moe": lambda: peft.LoraConfig(**LORA),
    "deepseek_v3": lambda: peft.LoraConfig(**LORA),
    "qwen2": lambda: peft.LoraConfig(**LORA, use_dora=True, bias="all"),
    "qwen3": lambda: peft.LoraConfig(**HEADS),
    "mistral": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("model_type", ADAPTERS)
def test_adapters_train_save_and_merge(model_type, first, tmp_path):
    config = configure(model_type)

    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, ADAPTERS[model_type]())

    @on_ranks(3)
    def _(rank, size):
        base = build(config)
        whole, model = adapted(copy.deepcopy(base)), copy.deepcopy(base)
        model = tw.parallelize(adapted(model)) if first else adapted(tw.parallelize(model))
        for each in (whole, model):
            optimizer = torch.optim.SGD(each.train().parameters(), 0.02)
            torch.manual_seed(2)
            for _ in range(2):
                optimizer.zero_grad()
                each(input_ids=IDS, labels=IDS).loss.backward()
                optimizer.step()
        trained = tw.full_state_dict(model)
        torch.testing.assert_close(trained, whole.state_dict(), rtol=0, atol=5e-6)
        whole.load_state_dict(trained)  # The logits magnify what rounding has left between the two.
        expected = whole.eval()(input_ids=IDS).logits
        model.save_pretrained(tmp_path)
        for onto in (copy.deepcopy(base), tw.parallelize(base)):
            loaded = peft.PeftModel.from_pretrained(onto, tmp_path)
            torch.testing.assert_close(loaded(input_ids=IDS).logits, expected, rtol=0, atol=1e-4)
        if model_type != "mistral":
            merged = model.eval().merge_and_unload()
            torch.testing.assert_close(merged(IDS).logits, expected, rtol=0, atol=1e-4)


def test_adapters_that_would_differ_between_ranks_are_refused(tmp_path):
    config = configure("llama")

    @on_ranks(2)
    def _(rank, size):
        model = tw.parallelize(build(config))
        model(IDS)
        torch.manual_seed(rank)
        model = peft.get_peft_model(model, peft.LoraConfig(**LORA))
        for action in (lambda: model(input_ids=IDS), lambda: model.save_pretrained(tmp_path)):
            with pytest.raises(RuntimeError, match=r"differ in .*lora_A.* with one seed"):
                action()
        model = peft.get_peft_model(tw.parallelize(build(config)), peft.LoraConfig(**LORA))
        model(input_ids=IDS)
        if rank:
            model.base_model.disable_adapter_layers()
        with torch.no_grad(), pytest.raises(RuntimeError, match="differ in the adapters of"):
            model(input_ids=IDS)
        prefix = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        with pytest.raises(RuntimeError, match="prefix tuning makes the keys and values of all"):
            peft.get_peft_model(tw.parallelize(build(config)), prefix)(input_ids=IDS)


def fit(model, folder, resume=None, use_cpu=True):
    rows = torch.randint(1, 61, (23, 9), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row} for row in rows]
    steps = {
        f"{name}_steps": n for name, n in [("max", 4), ("save", 2), ("logging", 1), ("eval", 4)]
    }
    arguments = TrainingArguments(
        folder,
        **steps,
        use_cpu=use_cpu,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        learning_rate=0.01,
        adam_epsilon=1e-3,
        disable_tqdm=True,
    )

    def count(seen):
        return {"rows": len(seen.predictions)}

    trainer = Trainer(
        model, arguments, train_dataset=data, eval_dataset=data, compute_metrics=count
    )
    trainer.train(resume_from_checkpoint=resume)
    trainer.save_model()
    names = ("loss", "grad_norm", "epoch", "eval_loss", "eval_rows")
    return [entry[name] for entry in trainer.state.log_history for name in names if name in entry]


@pytest.mark.oldest
@pytest.mark.parametrize("kind", ["llama", "lora", "qwen3_moe"])
def test_trainer_gives_one_process_s_history_and_resumes(kind, tmp_path):
    adapts = kind == "lora"
    config = configure("llama" if adapts else kind, num_hidden_layers=2, tie_word_embeddings=True)

    def made(shard):
        torch.manual_seed(0)
        model = shard(build(config))
        return peft.get_peft_model(model, peft.LoraConfig(**LORA)) if adapts else model

    @on_ranks(1, backend=None)
    def _(rank, size):
        model = made(lambda model: model)
        torch.save((fit(model, tmp_path / "one"), model.state_dict()), tmp_path / "expected")

    @on_ranks(2)
    def _(rank, size):
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"
        )
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        history, state = torch.load(tmp_path / "expected")
        for resume in (None, tmp_path / "two" / "checkpoint-2", tmp_path / "one" / "checkpoint-2"):
            model = made(tw.parallelize)
            if kind == "qwen3_moe" and resume and resume.parent.name == "one":
                # Alone, Trainer stores each expert by itself, and resumes without them.
                with pytest.raises(RuntimeError, match=r"but not .*experts\.down_proj"):
                    fit(model, tmp_path / "two", str(resume))
                model.load_state_dict(state)
                continue
            assert fit(model, tmp_path / "two", resume and str(resume)) == pytest.approx(
                history, 1e-4
            )
            torch.testing.assert_close(tw.full_state_dict(model), state, rtol=0, atol=2e-5)
        if not adapts:
            options = {"experts_implementation": "eager"}
            saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "two", **options)
            assert_near(model.eval()(IDS).logits, saved(IDS).logits.double())
