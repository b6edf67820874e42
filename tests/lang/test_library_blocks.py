"""No kernel of the library or the templates is left to one block."""

from pathlib import Path

import pytest

from tileweave.lang.front import _program
from tileweave.workflow import _cases, _data, templates
from tileweave.workflow._folder import Folder, library_names
from tileweave.workflow._launches import Listing

TEMPLATES = [Path(templates.__file__).parent / name for name in ("local", "collective", "fused")]


@pytest.mark.parametrize("target", ["cpu", "a5"])
@pytest.mark.parametrize("name", [*library_names(), *TEMPLATES], ids=lambda name: Path(name).name)
def test_all_blocks_share_the_work(name, target):
    folder, launches = Folder.find(str(name)), {}
    for case in _cases.derive(folder.design):
        if case.is_default and case.bytes <= _cases.SIMULATED_BYTES // 2:
            listing = Listing(case.ranks)
            if target == "cpu":
                listing.constants = lambda kernel: kernel._cpu_defaults
            with listing.installed():
                folder.operator()(**_data.arguments_of(folder, case, 0))
            for each in listing.launches:
                # Other extents change nothing here, and tracing takes its time.
                choices = [x for x in each.constants.values() if type(x) is not int]
                launches.setdefault((each.kernel, repr(choices)), each)
    sharings = [
        _program.trace(each.kernel._source, each.dtypes, each.constants).sharing
        for each in launches.values()
    ]
    assert {each.reason or each.race for each in sharings} == {None}
