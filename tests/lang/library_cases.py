"""Arguments for the library's operators, as their designs give them."""

import inspect

from tileweave import operators
from tileweave.workflow import _cases, _data
from tileweave.workflow._folder import Folder


def arguments_for(name, rank=0, **extents):
    """Of a small case in which all is live. If it communicates, that has two ranks."""
    folder = Folder.find(name)
    design = folder.design
    case = _cases.for_speed(design, extents, None) if extents else _cases.derive(design)[0]
    return _data.arguments_of(folder, case, rank)


def planner_of(name, arguments, **more):
    function = getattr(operators, f"{name}_metadata")
    wanted = inspect.signature(function).parameters
    return function(**{key: x for key, x in arguments.items() if key in wanted}, **more)
