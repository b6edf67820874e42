"""Builds, reads, edits and compiles programs of the pto dialect."""

from tileweave.ir._compiler import CompileError, Diagnostic
from tileweave.ir._module import Builder, load, parse
from tileweave.ir._nodes import Block, Location, Operation, TileType, Type, Value
from tileweave.ir._printer import Verbatim

__all__ = [
    "Block",
    "Builder",
    "CompileError",
    "Diagnostic",
    "Location",
    "Operation",
    "TileType",
    "Type",
    "Value",
    "Verbatim",
    "load",
    "parse",
]
