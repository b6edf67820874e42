import torch
from torch import Tensor

_CHUNK = 32


def chunked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    initial_state: Tensor,
    lower_bound: float,
) -> tuple[Tensor, Tensor]:
    """All that does not need the state is computed for all chunks at once."""
    dtype, scale = v.dtype, q.shape[-1] ** -0.5
    steps = torch.sigmoid(a_log.exp()[:, None, None] * (g + dt_bias[:, None])) * lower_bound
    q, k, v, steps, beta = (
        x.float().unflatten(2, (-1, _CHUNK)) for x in (q, k, v, steps, beta[..., None])
    )
    q, k = (x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6) for x in (q, k))
    decay, beta = steps.cumsum(-2), beta.sigmoid()
    whole = decay[..., -1:, :]
    up, absolute = (decay - whole / 2).exp(), decay.exp()
    sources = k / up
    system = (k * up @ sources.mT).tril(-1) * beta
    solver = (
        torch.linalg.solve_triangular(system, torch.eye(_CHUNK), upper=False, unitriangular=True)
        * beta.mT
    )
    mixer, values, erasers = (q * up @ sources.mT).tril(), solver @ v, solver @ (k * absolute)
    readers, writers, factors = q * absolute, (sources * (whole / 2).exp()).mT, whole.exp().mT
    state, outs = initial_state.mT, []
    for i in range(q.shape[2]):
        updates = values[:, :, i] - erasers[:, :, i] @ state
        outs.append(readers[:, :, i] @ state + mixer[:, :, i] @ updates)
        state = torch.addcmul(writers[:, :, i] @ updates, state, factors[:, :, i])
    return (torch.cat(outs, 2) * scale).to(dtype), state.mT
