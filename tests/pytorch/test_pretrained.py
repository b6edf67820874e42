"""`tw.from_pretrained` and `save_pretrained`."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import transformers

import tileweave.torch as tw
from ranks import communication, on_ranks
from references import assert_near
from tiny_models import IDS, build, configure


def stored(config, folder, **options):
    @on_ranks(1, backend=None)
    def _(rank, size):
        build(config).save_pretrained(folder, **options)

    return folder


def load(folder, **options):
    options["experts_implementation"] = "eager"  # The others need aligned sizes.
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def assert_equal(state, expected):
    torch.testing.assert_close(state, expected, rtol=0, atol=0)


@pytest.mark.oldest
@pytest.mark.parametrize("model_type", ["gpt2", "mixtral", "gpt_oss", "deepseek_v3", "gemma3"])
def test_a_checkpoint_is_loaded_sharded_and_saved_whole(model_type, tmp_path):
    folder = stored(configure(model_type), tmp_path / "first", max_shard_size="100KB")

    @on_ranks(3)
    def _(rank, size):
        whole, model = load(folder), tw.from_pretrained(folder)
        assert not model.training
        assert {type(p) for p in model.parameters()} == {tw.ShardedTensor, torch.nn.Parameter}
        assert_near(model(IDS).logits, whole(IDS).logits.double())
        model.save_pretrained(tmp_path / "second")
        assert_equal(load(tmp_path / "second").state_dict(), whole.state_dict())
        options = {"weight_format": "mxfp4", "activations": "int8"}
        model = tw.from_pretrained(folder, **options, dtype=torch.bfloat16)
        expected = tw.parallelize(load(folder, dtype=torch.bfloat16), **options)
        assert torch.equal(model(IDS).logits, expected(IDS).logits)


def test_one_process_needs_no_group(tmp_path):
    folder = stored(configure("qwen3_moe"), tmp_path / "first")

    @on_ranks(1, backend=None)
    def _(rank, size):
        whole, model = load(folder), tw.from_pretrained(folder)
        assert not dist.is_initialized()
        greedy = {"max_new_tokens": 4, "attention_mask": IDS != 0}
        assert torch.equal(model.generate(IDS, **greedy), whole.generate(IDS, **greedy))
        torch.save(model.state_dict(), tmp_path / "state")
        assert_equal(torch.load(tmp_path / "state"), whole.state_dict())
        model.save_pretrained(folder)
        assert_equal(load(folder).state_dict(), whole.state_dict())


def edit(change):
    def damage(file):
        tensors = safetensors.torch.load(file.read_bytes())
        change(tensors)
        safetensors.torch.save_file(tensors, file)

    return damage


KEY, EXPERT = "model.layers.1.self_attn.k_proj.weight", "model.layers.0.block_sparse_moe.experts.3"
DAMAGE = [
    (lambda file: file.unlink(), r"model\.safetensors"),
    (
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        r"safetensors is cut off within model\.norm",
    ),
    (lambda file: file.write_bytes(b"<html>"), r"safetensors is damaged"),
    (edit(lambda x: x.pop(KEY)), rf"safetensors lacks {KEY}"),
    (edit(lambda x: x.update({KEY: x[KEY][1:].clone()})), rf"safetensors has {KEY} as \[31, 64\]"),
    (edit(lambda x: x.pop(f"{EXPERT}.w1.weight")), r"safetensors.* model\.layers\.0\.mlp\.experts"),
    (edit(lambda x: x[KEY][-1].neg_()), r"differ in the bytes of model\.safetensors"),
]


@pytest.mark.oldest
def test_a_bad_checkpoint_on_one_rank_raises_on_all(tmp_path):
    folder = stored(configure("mixtral"), tmp_path / "good")

    @on_ranks(2)
    def _(rank, size):
        for index, (damage, message) in enumerate(DAMAGE):
            own = shutil.copytree(folder, tmp_path / f"{rank}-{index}")
            if rank == 1:
                damage(own / "model.safetensors")
            with pytest.raises((RuntimeError, OSError), match=message):
                tw.from_pretrained(own)
        with pytest.raises(RuntimeError, match="leave out device_map"):
            tw.from_pretrained(folder, device_map="auto")
        assert tw.from_pretrained(shutil.copytree(folder, tmp_path / str(rank)))(IDS).logits.any()


@pytest.mark.oldest
def test_a_failed_save_raises_on_all_ranks_and_leaves_the_old_one(tmp_path):
    config = configure("gpt2")
    stored(config, tmp_path)
    (tmp_path / "notes.txt").write_text("kept")
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    @on_ranks(2)
    def _(rank, size):
        torch.manual_seed(1)
        config.layer_norm_epsilon = 0.5
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        with (
            mock.patch("transformers.modeling_utils.safe_save_file", side_effect=OSError("full")),
            pytest.raises((OSError, RuntimeError), match="full"),
        ):
            model.save_pretrained(tmp_path)
        assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
        model.save_pretrained(tmp_path, max_shard_size="100KB")
        assert_equal(load(tmp_path).state_dict(), whole.state_dict())
        state = tw.full_state_dict(model)
        if rank == 0:
            model.save_pretrained(tmp_path, state_dict=state)
            assert sorted(file.name for file in tmp_path.iterdir()) == sorted(before)
        model.base_model.save_pretrained(tmp_path / "base")
        base = transformers.AutoModel.from_pretrained(tmp_path / "base")
        assert_equal(base.state_dict(), whole.base_model.state_dict())


def test_each_group_saves_its_own_model(tmp_path):
    config = configure("gpt2", n_layer=1)

    @on_ranks(3)
    def _(rank, size):
        groups = [dist.new_group([0]), dist.new_group([1, 2])]
        whole, own = build(config), min(rank, 1)
        tw.parallelize(copy.deepcopy(whole), groups[own]).save_pretrained(tmp_path / str(own))
        assert_equal(load(tmp_path / str(own)).state_dict(), whole.state_dict())


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_a_rank_s_memory_grows_by_its_share(model_type, tmp_path):
    sizes = {"hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 8}
    sizes |= {"head_dim": 128, "vocab_size": 32000, "intermediate_size": 5632}
    sizes |= {"num_hidden_layers": 19, "num_experts": 12, "moe_intermediate_size": 480}
    config = configure(model_type, **sizes)
    small = stored(configure(model_type), tmp_path / "small")

    @on_ranks(1, backend=None)
    def _(rank, size):
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for parameter in model.to_empty(device="cpu").parameters():
            parameter.data.fill_(0.01)
        model.save_pretrained(tmp_path)

    total, largest = (tmp_path / "model.safetensors").stat().st_size, 32000 * 2048 * 2
    assert total > 2e9
    for ranks, format in [(2, None), (4, None), (2, "mxfp4")]:

        @on_ranks(ranks)
        def _(rank, size, format=format):
            tw.from_pretrained(small, weight_format=format)  # For what is imported on the way.
            before = resident("VmRSS")
            Path("/proc/self/clear_refs").write_text("5")
            model = tw.from_pretrained(tmp_path, weight_format=format)
            added = resident("VmHWM") - before
            print(
                f"{model.config.model_type} {size} {format}: {added / total:.3f} of {total} bytes"
            )
            assert added <= total * (0.5 if format else 1.15) / size + largest


def test_transformers_own_tensor_parallelism_gets_the_fused_operators(tmp_path):
    folder = stored(configure("qwen2"), tmp_path)

    def check(rank, size):
        whole = load(folder)
        with mock.patch.dict("os.environ", LOCAL_RANK=str(rank), RANK=str(rank), WORLD_SIZE="2"):
            model = load(folder, tp_plan="auto")
        out, calls = communication(lambda: model(IDS, labels=IDS))
        fused = [name for name, _ in calls].count("matmul_allreduce")
        assert fused == (8 if dist.get_backend() == "tileweave" else 0)
        out.loss.backward()
        whole(IDS, labels=IDS).loss.backward()
        assert_near(out.logits, whole(IDS).logits.double())
        for own, theirs in zip(model.parameters(), whole.parameters(), strict=True):
            grad = own.grad.full_tensor() if hasattr(own.grad, "full_tensor") else own.grad
            torch.testing.assert_close(grad, theirs.grad, rtol=1e-4, atol=1e-5)

    on_ranks(2)(check)
    on_ranks(2, "gloo")(check)


def test_the_backend_needs_no_import_and_later_imports_are_adapted():
    program = """
import torch.distributed as dist
dist.init_process_group("tileweave", store=dist.HashStore(), rank=0, world_size=1)
from transformers.distributed.tensor_parallel import ALL_PARALLEL_STYLES
print(dist.get_backend(), ALL_PARALLEL_STYLES["colwise"].is_column)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "tileweave True\n", run.stderr
