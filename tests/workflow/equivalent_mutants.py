"""Drawn errors that are none: they change no result, for any input. The reasons are model-written.

Each passed all cases, and was then read. One that some input could show does not belong here.
"""

EQUIVALENT = {
    "d9e41524": "the further tiles lie beyond the group's rows, so their slices are empty",
    "f3874dee": "the scale that is zeroed too is written again by the same trip",
    "a652d198": "only packed sequences have padding, and for those b is 0",
    "b34492c9": "a row is zeroed that the next statement overwrites whole",
    "12715513": "each rank is still the target of one trip",
    "f147766d": "where j equals count, count is set to j",
}
