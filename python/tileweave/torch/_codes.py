"""Single values in narrow formats, one in each byte."""

from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import require_fit

_CODES = ("e4m3", "e5m2", "e2m1", "hifloat8", "e8m0")  # In the order of tileweave::Code.


def _number_of(code: str) -> int:
    if code not in _CODES:
        raise RuntimeError(f"code is {code!r}; it must be one of {', '.join(_CODES)}")
    return _CODES.index(code)


def encode(x: Tensor, code: str, *, saturate: bool = True) -> Tensor:
    """Rounds to "e4m3", "e5m2", "e2m1" or "hifloat8", and returns the codes as uint8.

    Values that are too large become the largest finite one or, unless `saturate`, infinity or NaN.
    """
    require_fit(x=x)
    codes: Tensor = ops._encode.default(x.detach(), _number_of(code), saturate)
    return codes


def decode(codes: Tensor, code: str) -> Tensor:
    """The FP32 values of uint8 codes in one of those formats, or in "e8m0"."""
    require_fit(codes=codes)
    values: Tensor = ops._decode.default(codes, _number_of(code))
    return values
