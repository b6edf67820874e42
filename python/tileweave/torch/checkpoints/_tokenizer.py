"""The tokenizer of whatever `from_pretrained` loads."""

import os
from pathlib import Path
from typing import Any

from tileweave.torch.checkpoints._gguf import GgufFiles, find_parts

# These vocabularies were learned with every digit apart, which Transformers does not know of them.
_SINGLE_DIGITS = ("smollm", "starcoder", "refact", "command-r")


def load_tokenizer(name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
    """Transformers' tokenizer, with its chat template. A GGUF file's is the one inside the file."""
    import tokenizers
    import transformers

    if (paths := find_parts(name_or_path, kwargs)) is None:
        return transformers.AutoTokenizer.from_pretrained(name_or_path, **kwargs)
    metadata, first = GgufFiles(paths).metadata, Path(paths[0])
    if "tokenizer.ggml.tokens" not in metadata:
        raise RuntimeError(f"{first} has no tokenizer")
    tokenizer = transformers.PreTrainedTokenizerFast(
        **kwargs | {"gguf_file": first.name, "name_or_path": str(first.parent), "subfolder": ""}
    )
    if metadata.get("tokenizer.ggml.pre") in _SINGLE_DIGITS:
        backend, steps = tokenizer.backend_tokenizer, tokenizers.pre_tokenizers
        backend.pre_tokenizer = steps.Sequence([steps.Digits(True), backend.pre_tokenizer])
    return tokenizer
