"""What `tileweave op check` cannot show about the operators of sparse and quantized models."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from library_cases import arguments_for, planner_of
from tileweave import operators

PLANNED = [name.removesuffix("_metadata") for name in operators.__all__ if "metadata" in name]


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("name", PLANNED)
def test_a_plan_changes_no_result_and_a_wrong_one_is_refused(name):
    operator, arguments = getattr(operators, name), arguments_for(name)
    expected = as_list(operator(**arguments))
    for cores in (1, 7, 256):
        plan = planner_of(name, arguments, cores=cores)
        assert plan.shape == (cores + 2, 2)
        for result, wanted in zip(as_list(operator(**arguments, plan=plan)), expected, strict=True):
            exact = wanted.dtype.kind == "i" or "indexer" in name
            np.testing.assert_allclose(
                result.astype(float), wanted.astype(float), *[0.02 * (not exact)] * 2
            )
    plan[0, 1] += 1
    with pytest.raises(tl.KernelError, match="the plan is for other shapes"):
        operator(**arguments, plan=plan)
    with pytest.raises(ValueError, match=r"plan has the shape \[2, 2\]"):
        operator(**arguments, plan=plan[:2])


BAD = {
    "attn_prologue": {"cache_index": (-2, 1 << 40)},
    "indexer_prologue_k": {"cache_index": (-2, 1 << 40)},
    "flash_attn_fp8_fullquant": {"block_table": (-1, 1 << 32), "kv_lengths": (-1, 1 << 32)},
    "quant_block_sparse_attn": {
        "block_table": (-1, 1 << 32),
        "sparse_lengths": (-1, 1 << 32),
        "sparse_indices": (-1,),
        "cu_seqlens_q": (1,),
    },
    "qwen_sparse_attn": {"block_table": (-1, 999), "sparse_counts": (-1, 999), "kv_lengths": (-1,)},
    "mixed_quant_sparse_flash_mla": {
        "sparse_indices": (-1, 1 << 32),
        "cmp_sparse_indices": (-1, 1 << 20),
        "topk_length": (-1, 1 << 32),
        "cmp_topk_length": (-1, 9999),
    },
    "fused_norm_rope_attn_rope_cast_fwd": {"positions": (-1, 50)},
    "kda_commit": {"accepted": (-1, 99)},
    "qsa_indexer": {"positions": (-2, 1 << 20, 1 << 40), "block_table": (-1, 1 << 32)},
    "stem_indexer": {
        "q_lengths": (-1, 1 << 32),
        "kv_lengths": (-1, 1 << 20),
        "prompt_lengths": (-1,),
    },
    "quant_lightning_indexer": {
        "block_table": (-1, 999),
        "kv_lengths": (-1, 1 << 32),
        "cu_seqlens_q": (1,),
    },
    "quant_sparse_lightning_indexer": {
        "candidates": (-1,),
        "candidate_lengths": (-1, 1 << 32),
        "block_table": (-1, 1 << 32),
    },
}


@pytest.mark.parametrize("name", BAD)
def test_a_number_out_of_range_is_refused_by_name_and_no_cache_changes(name):
    arguments = arguments_for(name)
    kept = {key: x.tobytes() for key, x in arguments.items() if isinstance(x, np.ndarray)}
    for key, values in BAD[name].items():
        for value in values:
            changed = arguments[key].astype(np.int64)
            # A write to the earlier slots would have come first.
            changed.flat[-1 if key in ("cache_index", "accepted") else slice(None)] = value
            with pytest.raises(tl.KernelError, match=rf"\b{key}\b"):
                getattr(operators, name)(**arguments | {key: changed})
    assert all(arguments[key].tobytes() == content for key, content in kept.items())


@pytest.mark.parametrize("group", [1, 8])
def test_an_indexer_s_keys_in_one_cache(group):
    arguments = arguments_for("indexer_prologue_k")
    codes, scales = arguments.pop("cache"), arguments.pop("cache_scales")

    def joined():
        return np.concatenate(
            [x.reshape(len(x), -1, 1, group * x.shape[3]) for x in (codes, scales)], 3
        )

    one, alone = joined(), codes.copy()
    operators.indexer_prologue_k(**arguments, cache=codes, cache_scales=scales)
    operators.indexer_prologue_k(**arguments, cache=one)
    operators.indexer_prologue_k(**arguments, cache=alone)
    assert_array_equal(one, joined())
    assert_array_equal(alone, codes)


def test_the_best_of_the_candidates_are_the_best_of_all():
    arguments = arguments_for("quant_lightning_indexer") | {"topk": 9, "causal": True}
    positions, scores, blocks, counts = operators.quant_lightning_indexer(
        **arguments | {"candidate_blocks": 30}
    )
    parts = arguments.pop("k"), arguments.pop("k_scales")
    del arguments["candidate_blocks"]
    k = np.concatenate([x.reshape(len(x), x.shape[1] // 8, -1) for x in parts], 2)
    found = operators.quant_sparse_lightning_indexer(
        **arguments, k=k, candidates=blocks, candidate_lengths=counts
    )
    assert_array_equal(found[0], positions)
    assert_array_equal(found[1], scores)


def test_committed_records_give_the_state_of_flash_kda():
    arguments = arguments_for("fused_recurrent_kda_replayssm", b=2, s=7, heads=3, d=24)
    out, accepted = operators.fused_recurrent_kda_replayssm(**arguments), 5
    state, g = arguments["checkpoint"], arguments["g"]
    tokens = (*np.split(arguments["qkv"].reshape(*g.shape[:2], -1, g.shape[3]), 3, 2), g)
    wanted, final = operators.flash_kda(
        *(x[:, :accepted] for x in (*tokens, arguments["beta"][..., 0])),
        *(arguments["a_log"], arguments["dt_bias"], state),
        layout="BSND",
    )
    operators.kda_commit(state, *map(arguments.get, ("u", "k", "decay")), [accepted] * len(state))
    np.testing.assert_allclose(out[:, :accepted].astype(float), wanted.astype(float), 0.01, 0.01)
    np.testing.assert_allclose(state, final, atol=2e-3)


@pytest.mark.parametrize("name", ["attn_prologue", "indexer_prologue_k"])
def test_a_cache_that_does_not_hold_bytes_is_refused(name):
    arguments = arguments_for(name)
    with pytest.raises(TypeError, match="the type of cache is i8"):
        getattr(operators, name)(**arguments | {"cache": arguments["cache"].view(np.int8)})


@pytest.mark.parametrize(
    ("name", "cache"),
    [
        ("qsa_indexer", "k"),
        ("quant_lightning_indexer", "k"),
        ("quant_sparse_lightning_indexer", "k"),
        ("mixed_quant_sparse_flash_mla", "cache"),
        ("fused_norm_rope_attn_rope_cast_fwd", "kv"),
    ],
)
def test_a_cache_that_is_read_by_slots_may_have_gaps(name, cache):
    operator, arguments = getattr(operators, name), arguments_for(name)
    spread = arguments[cache].repeat(2, -1)[..., ::2]
    found, wanted = (as_list(operator(**arguments | own))[0] for own in ({cache: spread}, {}))
    assert found.tobytes() == wanted.tobytes()
