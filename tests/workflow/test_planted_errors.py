"""`op check` catches errors that are drawn at random and planted in the library's kernels."""

import ast

import pytest

import mutants
import planted_errors
from equivalent_mutants import EQUIVALENT
from tileweave.workflow._folder import LIBRARY


def test_each_kind_has_errors_that_change_the_source():
    names = set()
    for kind in mutants.KINDS:
        drawn = list(mutants.draw(kind, 0))
        assert len(drawn) >= 50
        assert len({each.file for each in drawn[:10]}) == 10
        for each in drawn[:30]:
            source = (LIBRARY / each.file).read_text()
            assert ast.dump(ast.parse(each.planted_in(source))) != ast.dump(ast.parse(source))
        names |= {each.name for each in drawn}
    assert EQUIVALENT.keys() <= names


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rms_norm", "reduce_scatter"])
def test_the_clean_copy_passes(name):
    with planted_errors.copy_of_library() as root:
        assert planted_errors.first_failure(root, [name]) is None


def test_subtle_errors_fail():
    with planted_errors.copy_of_library() as root:
        for kind in ("rounding", "small bias", "off by one"):
            mutant = next(each for each in mutants.draw(kind, 0) if "rms_norm" in each.file)
            assert planted_errors.verdict(root, mutant)[0] == "precision", mutant


@pytest.mark.slow
def test_95_percent_of_200_are_caught():
    counts = planted_errors.plant(each=20)
    assert sum(counts[kind] for kind in ("precision", "crash", "race", "hang", "missed")) == 200
    assert counts["missed"] <= 10
