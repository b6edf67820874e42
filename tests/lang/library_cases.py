"""Arguments for the library's operators, as their designs give them."""

import inspect

from tileweave import operators
from tileweave.workflow import _cases, _data
from tileweave.workflow._folder import Folder


def arguments_for(name, rank=0):
    """Of a small case in which all is live. If it communicates, that has two ranks."""
    folder = Folder.find(name)
    return _data.arguments_of(folder, _cases.derive(folder.design)[0], rank)


def planner_of(name, arguments, **more):
    function = getattr(operators, f"{name}_metadata")
    wanted = inspect.signature(function).parameters
    return function(**{key: x for key, x in arguments.items() if key in wanted}, **more)
