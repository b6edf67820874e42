"""Builds programs of the pto dialect, for `tileweave compile` and `tileweave sim`."""

from tileweave.ir._nodes import Block, Location, TileType, Type, Value
from tileweave.ir._ops import Ops as _Ops

__all__ = ["Block", "Builder", "Location", "TileType", "Type", "Value"]


class Builder(_Ops):
    """Appends ops to a module. It has a method for each pto op, and `str` gives the text."""
