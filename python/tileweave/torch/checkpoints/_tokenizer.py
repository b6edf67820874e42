"""The tokenizer of whatever `from_pretrained` loads.

For a GGUF file it is the one that Transformers builds, mended where that differs from llama.cpp's.
"""

import json
import os
from pathlib import Path
from typing import Any

from tileweave.torch.checkpoints._gguf import FINDING, GgufFiles, find_parts

# By tokenizer.ggml.pre. These split text as GPT-2 does; the first few take each digit apart too.
_SINGLE_DIGITS = ("smollm", "starcoder", "refact", "command-r")
_AS_GPT2 = (*_SINGLE_DIGITS, "gpt-2", "phi-2", "olmo", "mpt", "default", None)
# These keep a word that is a token whole, and begin a text with BOS unless the file says otherwise.
_AS_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "tekken")
_CONTROL, _USER_DEFINED = 3, 4
_SPECIAL = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def load_tokenizer(name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
    """Transformers' tokenizer, with its chat template. A GGUF file's is the one inside the file."""
    import transformers

    if (paths := find_parts(name_or_path, kwargs)) is None:
        return transformers.AutoTokenizer.from_pretrained(name_or_path, **kwargs)
    files, first = GgufFiles(paths), Path(paths[0])
    if not (tokens := [each.decode() for each in files.strings("tokenizer.ggml.tokens")]):
        raise RuntimeError(f"{first} has no tokenizer")
    facts = {key.removeprefix("tokenizer.ggml."): value for key, value in files.metadata.items()}
    kind: Any = transformers.PreTrainedTokenizerFast
    theirs = kind(gguf_file=first.name, name_or_path=str(first.parent))
    backend = theirs.backend_tokenizer
    if facts.get("model") == "gpt2":
        backend = _mended_bytes(backend, tokens, facts, first)
    elif facts.get("add_space_prefix", not facts["general.architecture"].startswith("gemma")):
        _always_prefix_a_space(backend)
    ids = {name: facts.get(f"{key}_token_id") for name, key in _SPECIAL.items()}
    options = {f"{name}_token": tokens[id] for name, id in ids.items() if id is not None}
    adds_bos = facts.get("model") == "llama" or facts.get("pre") in _AS_LLAMA3
    return kind(
        tokenizer_object=backend,
        **options
        | {"chat_template": theirs.chat_template}
        | {"add_bos_token": facts.get("add_bos_token", adds_bos and "bos_token" in options)}
        | {"add_eos_token": facts.get("add_eos_token", False)}
        | {key: value for key, value in kwargs.items() if key not in (*FINDING, "gguf_file")},
    )


def _mended_bytes(backend: Any, tokens: list[str], facts: dict[str, Any], path: Path) -> Any:
    """Transformers respells special tokens, and gives those and its own defaults new ids."""
    import tokenizers

    described, pre = json.loads(backend.to_str()), facts.get("pre")
    if described["pre_tokenizer"]["type"] == "ByteLevel" and pre not in _AS_GPT2:
        raise RuntimeError(
            f"{path} splits text as {pre!r}, which is not known; take the tokenizer of the model "
            "that it was made from"
        )
    kinds = dict(enumerate(facts.get("token_type") or ()))
    whole = {id: tokens[id] for id, kind in kinds.items() if kind in (_CONTROL, _USER_DEFINED)}
    vocabulary = described["model"]["vocab"].items()
    described["model"]["vocab"] = {whole.get(id, text): id for text, id in vocabulary}
    described["model"]["ignore_merges"] = pre in _AS_LLAMA3
    mended = tokenizers.Tokenizer.from_str(json.dumps(described | {"added_tokens": []}))
    mended.add_tokens(
        [
            tokenizers.AddedToken(text, normalized=False, special=kinds[id] == _CONTROL)
            for id, text in whole.items()
        ]
    )
    if pre in _SINGLE_DIGITS:
        steps = tokenizers.pre_tokenizers
        mended.pre_tokenizer = steps.Sequence([steps.Digits(True), mended.pre_tokenizer])
    return mended


def _always_prefix_a_space(backend: Any) -> None:
    """As SentencePiece does, even before a space."""
    from tokenizers import normalizers

    steps = [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
    backend.normalizer, backend.pre_tokenizer = normalizers.Sequence(steps), None
