import torch


def plain(x: torch.Tensor, gate: torch.Tensor, scale: float) -> torch.Tensor:
    """The best way in plain PyTorch. It is timed both eagerly and compiled."""
    return x * torch.nn.functional.silu(gate) * scale
