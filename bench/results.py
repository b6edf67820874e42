"""The samples of a benchmark run, and ratios between them."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """One shape or size. Sample i of every variant comes from the same round."""

    record: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.record[key]

    def samples(self, variant: str) -> list[float]:
        return list(self.record["samples"][variant])

    def seconds(self, variant: str) -> float:
        return statistics.median(self.samples(variant))

    def ratios(self, numerator: str, denominator: str) -> list[float]:
        pairs = zip(self.samples(numerator), self.samples(denominator), strict=True)
        return [x / y for x, y in pairs]

    def ratio(self, numerator: str, denominator: str) -> float:
        """The median of the rounds' ratios, which a drifting machine disturbs least."""
        return statistics.median(self.ratios(numerator, denominator))

    def spread(self, numerator: str, denominator: str) -> float:
        """Half the interquartile range of those ratios."""
        low, _, high = statistics.quantiles(self.ratios(numerator, denominator), n=4)
        return (high - low) / 2

    def best_peer(self, ours: str) -> str:
        """The peer against which `ours` does worst."""
        peers: list[str] = [name for name in self.record["samples"] if name.startswith("peer: ")]
        return min(peers, key=lambda peer: self.ratio(peer, ours))

    def share_of_peak(self, variant: str) -> float:
        return float(self["flops"] / self["peak_flops"] * self.ratio("peak", variant))


def format_bytes(count: int) -> str:
    for unit in ("B", "KiB"):
        if count < 1024:
            return f"{count} {unit}"
        count //= 1024
    return f"{count} MiB"
