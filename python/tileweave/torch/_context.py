"""How many tokens a Transformers model is made for."""

from typing import Any


def context_of(model: Any) -> int | None:
    """The positions that the model is made for, if it has a limit."""
    config = model.config.get_text_config(decoder=True)
    length = getattr(config, "max_position_embeddings", None)
    ropes = getattr(config, "rope_parameters", None) or {}
    for rope in [each for each in ropes.values() if isinstance(each, dict)] or [ropes]:
        if not length or length < 0 or rope.get("rope_type") == "dynamic":
            return None
        trained = rope.get("original_max_position_embeddings") or config.max_position_embeddings
        length = max(length, int(trained * (rope.get("factor") or 1)))
    return length


def check_prompt(model: Any, length: int) -> None:
    if (context := context_of(model)) is not None and length > context:
        raise ValueError(
            f"the prompt has {length:,} tokens, and the model's context has {context:,}; shorten "
            "it, or raise config.max_position_embeddings if the model can take more"
        )
