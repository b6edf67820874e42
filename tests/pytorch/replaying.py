"""For tests of the recorded step."""

import contextlib
import copy
import logging

import torch

import tileweave.torch as tw
import tileweave.torch.replay._generation  # noqa: F401  Before ranks are forked.
from tiny_models import build, configure

GREEDY = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
LOGITS = {"return_dict_in_generate": True, "output_logits": True}


def roomy(model_type, **more):
    """With a context of several pages."""
    config = configure(model_type, **more)
    config.get_text_config(decoder=True).max_position_embeddings = 2048
    return config


def pair(config, **options):
    whole = build(config)
    return tw.parallelize(copy.deepcopy(whole), **options), whole


def ragged(*lengths):
    """Padded on the left."""
    ids = torch.randint(2, 58, (len(lengths), max(lengths)))
    mask = torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


@contextlib.contextmanager
def reasons():
    """The lines in which this rank says why it generates eagerly."""
    lines, handler, log = [], logging.Handler(), logging.getLogger("tileweave")
    handler.emit = lambda record: lines.append(record.getMessage().partition("because ")[2])
    log.addHandler(handler)
    try:
        yield lines
    finally:
        log.removeHandler(handler)


@contextlib.contextmanager
def replayed():
    with reasons() as lines:
        yield
    assert not lines, lines


def errors_over(model, whole, steps):
    """Those of its logits while it generates, and those of eager mode, against float64."""
    inputs = ragged(19, 500, 1, 6)
    output = model.generate(**inputs, max_new_tokens=steps, **GREEDY, **LOGITS)
    exact, wanted, eager = copy.deepcopy(whole).double(), [], []
    for row, mask in enumerate(inputs["attention_mask"]):
        ids = output.sequences[row, int((mask == 0).sum()) : -1][None]
        with torch.no_grad():
            wanted.append(exact(ids, use_cache=False).logits[0, -steps:])
            eager.append(model(ids, use_cache=False).logits[0, -steps:])
    wanted, eager = torch.stack(wanted, 1), torch.stack(eager, 1)
    if model._lockstep.replay.current().layout.has_states:  # They round more token by token.
        same = {"prefix_allowed_tokens_fn": lambda row, ids: [output.sequences[row, len(ids)]]}
        same |= {"max_new_tokens": steps, "cache_implementation": "dynamic"}
        eager = torch.stack(model.generate(**inputs, **same, **GREEDY, **LOGITS).logits)
    return (torch.stack(output.logits) - wanted).abs(), (eager - wanted).abs()
