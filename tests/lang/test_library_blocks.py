"""No kernel of the library, the templates or the example is left to one block."""

from pathlib import Path

import pytest

from tileweave.lang.front import _program
from tileweave.lang.run import _simulation
from tileweave.lang.run._handlers import Handler
from tileweave.workflow import _cases, _data, templates
from tileweave.workflow._folder import Folder, library_names
from tileweave.workflow._launches import Launch

OTHERS = [
    *(Path(templates.__file__).parent / name for name in ("local", "collective")),
    Path(__file__).parents[2] / "examples" / "moe_dispatch",
]


class Tracing(Handler):
    """Runs nothing, so the outputs are zeros."""

    def __init__(self, target):
        self.target, self.ranks, self.sharings = target, 1, {}

    def constants(self, kernel):
        return kernel._cpu_defaults if self.target == "cpu" else kernel._signature.defaults

    def launch(self, kernel, bound, blocks, group):
        launch, signature = Launch.of(kernel, bound, 0, self.ranks), kernel._signature
        if (key := (kernel, repr(launch.constants))) not in self.sharings:
            program = _program.trace(kernel._source, launch.dtypes, launch.constants)
            self.sharings[key] = program.sharing
        return [
            _simulation.unwritten(spec.shape(launch.sizes), dtype, 0)
            if bound.get(spec.name) is None
            else bound[spec.name]
            for spec, dtype in zip(signature.tensors, launch.dtypes, strict=True)
            if spec in signature.outputs
        ]


@pytest.mark.parametrize("target", ["cpu", "a5"])
@pytest.mark.parametrize("name", [*library_names(), *OTHERS], ids=lambda name: Path(name).name)
def test_all_blocks_share_the_work(name, target):
    folder, tracing = Folder.find(str(name)), Tracing(target)
    for case in _cases.derive(folder.design):
        if case.is_default and case.bytes <= _cases.SIMULATED_BYTES // 2:
            tracing.ranks = case.ranks
            with tracing.installed():
                folder.operator()(**_data.arguments_of(folder, case, 0))
    assert {each.reason or each.race for each in tracing.sharings.values()} == {None}
