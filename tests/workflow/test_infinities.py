"""An input that is not finite spoils no more of a result than it does by the plain definition."""

import numpy as np
import pytest

from tileweave.workflow import _cases, _compare, _data
from tileweave.workflow._bounds import Expected
from tileweave.workflow._folder import Folder, library_names

# It has no float among its inputs, and its own cases hold HiFloat8's infinities.
NAMES = [name for name in library_names() if name != "reduce_scatter"]


class Spoiled(Expected):
    """With one element of an input replaced. Where the reference has NaN, anything will do."""

    def __init__(self, folder, case, name, value):
        self._name, self._value = name, value
        super().__init__(folder, case)
        (own,) = self.outputs
        # That kernel scales each term of a sum, not the sum, so there inf - inf stands for an inf.
        regroups = (folder.design.name, name) == ("kda_commit", "decay")
        is_open = (lambda x: ~np.isfinite(x)) if regroups else np.isnan
        self.outputs = [
            {key: np.ma.masked_where(is_open(np.float64(x)), x) for key, x in own.items()}
        ]

    def _arguments(self):
        (arguments,) = super()._arguments()
        array = arguments[self._name]
        array.flat[np.random.default_rng(0).integers(array.size)] = self._value
        return [arguments]


def check(folder, case):
    count = 0
    for name, array in _data.arguments_of(folder, case, 0).items():
        if isinstance(array, np.ndarray) and "float" in array.dtype.name and array.size:
            for value in (np.inf, -np.inf, np.nan):
                expected = Spoiled(folder, case, name, value)
                results = _data.call(folder.design, folder.operator(), expected._arguments()[0])
                try:
                    _compare.compare(folder.design, case, [results], expected, {})
                except _compare.Failure as failure:
                    pytest.fail(f"{value} in {name}, with {case}: {failure}")
                count += 1
    return count


@pytest.mark.parametrize("name", NAMES)
def test_as_it_is_measured_but_smaller(name):
    folder = Folder.find(name)
    extents = {}
    for key, value in folder.design.speed.extents.items():
        rule = folder.design.extents[key]
        small = min(rule.choices) if rule.choices else max(38, rule.least)
        extents[key] = min(value, small + -small % rule.multiple)
    case = _cases.for_speed(folder.design, extents, 1)
    if name == "quant_matmul":
        case.choices.update(folder.design.types[-1])
    assert check(folder, case)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not Folder.find(name).design.ranks])
def test_in_its_small_cases(name):
    folder = Folder.find(name)
    cases = [each for each in _cases.derive(folder.design) if each.is_default]
    assert sum(check(folder, each) for each in cases if each.bytes <= _cases.SIMULATED_BYTES)
