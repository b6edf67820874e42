"""Markdown tables of the suites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from results import Case, format_bytes


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(case: Case, variant: str) -> str:
    seconds = case.seconds(variant)
    return f"{seconds * 1e3:.{2 if seconds < 0.1 else 0}f}"


def speedup(case: Case, theirs: str, ours: str) -> str:
    return f"{case.ratio(theirs, ours):.2f} ± {case.spread(theirs, ours):.2f}"


def fused(cases: Sequence[Case]) -> str:
    """A line for each shape. Its last columns are of its last operator."""
    shapes: dict[str, list[Case]] = {}
    for case in cases:
        dtype = "" if case["dtype"] == "fp32" else f", {case['dtype'].upper()}"
        # An all-gather cannot have one row in all, and takes two.
        rows = "1 or 2" if case["rows"] <= 2 else case["rows"]
        shapes.setdefault(f"{rows} × {case['k']} × {case['n']}{dtype}", []).append(case)
    operators = list(dict.fromkeys(case["op"] for case in cases))

    def row(shape: str, own: list[Case]) -> list[str]:
        gains = {case["op"]: speedup(case, case.best_peer("fused"), "fused") for case in own}
        last = own[-1]
        return [
            shape,
            *(gains.get(op, "") for op in operators),
            f"{last.ratio(last.best_peer('fused'), 'gemm+mpi'):.2f}",
            f"{last.ratio('gemm+mpi', 'fused'):.2f}",
            f"{last.share_of_peak('fused'):.0%}" if last["rows"] >= 32 else "",
        ]

    header = ["Rows × K × N", *operators, "From the kernel", "From fusion", "Of FMA peak"]
    return markdown(header, (row(*each) for each in shapes.items()))


def fusion(cases: Sequence[Case]) -> str:
    by_op: dict[str, list[Case]] = {}
    for case in cases:
        by_op.setdefault(case["op"], []).append(case)
    rows = [str(case["rows"]) for case in list(by_op.values())[-1]]
    return markdown(
        ["Rows", *rows],
        ([op, *(f"{c.ratio('fused', 'unfused'):.3f}" for c in own)] for op, own in by_op.items()),
    )


def collectives(cases: Sequence[Case]) -> str:
    sizes = sorted({case["bytes"] for case in cases})
    by_op: dict[str, dict[int, Case]] = {}
    for case in cases:
        by_op.setdefault(case["op"], {})[case["bytes"]] = case

    def row(label: str, op: str, cell: Callable[[Case], float]) -> list[str]:
        values = [cell(by_op[op][size]) if size in by_op[op] else None for size in sizes]
        return [label, *("" if v is None else f"{v:.{2 if v < 100 else 0}f}" for v in values)]

    first = next(iter(by_op))
    rows = [
        row(f"{first}, ours, µs", first, lambda case: case.seconds("tileweave") * 1e6),
        row(f"{first}, Open MPI, µs", first, lambda case: case.seconds("mpi") * 1e6),
        *(row(op, op, lambda case: case.ratio("mpi", "tileweave")) for op in by_op),
    ]
    return markdown(["Speed-up", *map(format_bytes, sizes)], rows)


def by_rows(cases: Sequence[Case], lines: dict[str, Callable[[Case], str]]) -> str:
    return markdown(
        ["Rows", *(str(case["rows"]) for case in cases)],
        ([label, *map(cell, cases)] for label, cell in lines.items()),
    )


def formats(cases: Sequence[Case]) -> str:
    ours = "fp32 × fp32"

    def line(variant: str) -> Callable[[Case], str]:
        return lambda case: (
            f"{case.ratio(case.best_peer(variant), variant):.2f} ({case.ratio(ours, variant):.2f})"
        )

    names = [name for name in cases[0]["samples"] if not name.startswith("peer: ")]
    peer = {"Peer, ms": lambda case: milliseconds(case, case.best_peer(ours))}
    return by_rows(cases, peer | {name: line(name) for name in names})


def ggml(cases: Sequence[Case]) -> str:
    def cell(case: Case) -> str:
        reads = [case.ratio(name, "tileweave") for name in case["samples"] if "read: " in name]
        share = min(reads) if reads else case.share_of_peak("tileweave")
        ratio = case.ratio("ggml", "tileweave")
        return f"{milliseconds(case, 'tileweave')} ms: **{ratio:.2f}** ({share:.0%})"

    heights = list(dict.fromkeys(case["rows"] for case in cases))
    names = dict.fromkeys(case["format"] for case in cases)
    return markdown(
        [f"Rows, on {cases[0]['kernels']}", *map(str, heights)],
        ([name, *(cell(case) for case in cases if case["format"] == name)] for name in names),
    )


def threads(cases: Sequence[Case]) -> str:
    count = cases[0]["threads"]
    return by_rows(
        cases,
        {
            "1 thread, ms": lambda case: milliseconds(case, "one"),
            f"{count} threads, ms": lambda case: milliseconds(case, "all"),
            "Speed-up": lambda case: speedup(case, "one", "all"),
            "Speed-up of bare FMA": lambda case: f"{count * case.ratio('peak', 'peak on all'):.2f}",
        },
    )


def bf16(cases: Sequence[Case]) -> str:
    return by_rows(
        cases,
        {
            "oneDNN, ms": lambda case: milliseconds(case, "onednn"),
            "Tileweave, ms": lambda case: milliseconds(case, "tileweave"),
            "Speed-up": lambda case: speedup(case, "onednn", "tileweave"),
        },
    )


def unpacked(cases: Sequence[Case]) -> str:
    def against_blas(variant: str) -> Callable[[Case], str]:
        return lambda case: speedup(case, case.best_peer(variant), variant)

    labels = {"packed": "Packed", "[K,N]": "Stored as [K,N]", "[N,K]": "Stored as [N,K]"}
    return by_rows(cases, {label: against_blas(variant) for variant, label in labels.items()})


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def torch_all_reduce(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        ours, best = case.seconds("ours"), min(case.samples("peer: gloo"))
        times = map(microseconds, (case.seconds("peer: gloo"), best, ours))
        return [format_bytes(case["bytes"]), *times, f"**{best / ours:.1f}**"]

    header = ["Size", "gloo, µs", "gloo's best, µs", "Tileweave, µs", "Speed-up over the best"]
    return markdown(header, map(row, cases))


def torch_call_cost(cases: Sequence[Case]) -> str:
    rows = ([c["op"], *(microseconds(c.seconds(b)) for b in ("tensor", "packed"))] for c in cases)
    return markdown(["Operator", "With a tensor, µs", "With a packed weight, µs"], rows)


def torch_model(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        variants = ("peer: one process", "peer: gloo", "backend", "ours")
        return [
            f"{case['batch']} × {case['tokens']}, {case['dtype']}",
            *(f"{case.seconds(variant) * 1e3:.1f}" for variant in variants),
            f"**{speedup(case, case.best_peer('ours'), 'ours')}**",
        ]

    header = ["Batch × tokens", "One process, ms", "Transformers on gloo, ms"]
    header += ["Transformers on Tileweave, ms", "`parallelize`, ms", "Speed-up"]
    return markdown(header, map(row, cases))


def torch_formats(cases: Sequence[Case]) -> str:
    def row(name: str, perplexity: float) -> list[str]:
        rates = (
            f"{case['tokens'] / case.seconds(name):.0f} ({case.ratio('fp32 × fp32', name):.2f})"
            for case in cases
        )
        return [name, f"{perplexity:.2f}", *rates]

    header = ["Activations × weights", "Perplexity", "Tokens per second"]
    return markdown(header, (row(*entry) for entry in cases[0]["perplexities"].items()))


def torch_moe(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        times = (case.seconds(name) * 1e3 / case["calls"] for name in ("peer: gloo", "ours"))
        return [
            f"{case['tokens']}, {'skewed' if case['skewed'] else 'even'}",
            *(f"{time:.1f}" for time in times),
            f"**{speedup(case, 'peer: gloo', 'ours')}**",
            speedup(case, "peer: gloo", "unpacked"),
        ]

    header = ["Tokens, routing", "gloo, ms", "`moe_ffn`, ms", "Speed-up", "With unpacked weights"]
    return markdown(header, map(row, cases))


def torch_ddp(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        times = (milliseconds(case, variant) for variant in ("peer: gloo", "ours"))
        return [str(case["width"]), *times, f"**{speedup(case, 'peer: gloo', 'ours')}**"]

    return markdown(["Width", "gloo, ms", "Tileweave, ms", "Speed-up"], map(row, cases))


def hidden_share(case: Case) -> float:
    return 1 - (case.ratio("fused", "gemm") - 1) * case.ratio("gemm", "wire")


def moe_overlap(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        times = (milliseconds(case, variant) for variant in ("gemm", "wire", "fused"))
        return [str(case["m"]), *times, f"**{hidden_share(case):.0%}**"]

    return markdown(["Tokens", "Experts, ms", "Wire, ms", "Fused, ms", "Hidden"], map(row, cases))


def overlap(cases: Sequence[Case]) -> str:
    def row(case: Case) -> list[str]:
        longer = max(("gemm", "wire"), key=case.seconds)
        return [
            f"{case['rows']} × {case['k']} × {case['n']}",
            case["op"].replace("matmul", "").strip("_"),
            *(milliseconds(case, variant) for variant in ("gemm", "wire", "fused")),
            f"**{hidden_share(case):.0%}**" if longer == "gemm" else "",
            speedup(case, "fused", longer),
            f"{case['predicted']:.2f}",
            f"{case.ratio('unfused', 'fused'):.2f}",
        ]

    header = ["Rows × K × N", "Collective", "GEMM, ms", "Wire, ms", "Fused, ms", "Hidden"]
    return markdown(
        [*header, "Over the longer part", "The model says", "Speed-up over unfused"],
        map(row, cases),
    )


def network_collectives(cases: Sequence[Case], line_rate: float | None = None) -> str:
    def share(case: Case, rate: float) -> str:
        whole = case["op"] in ("all_reduce", "reduce", "broadcast", "send_receive")
        return f"{case['bytes'] / (1 if whole else 2) / case.seconds('tileweave') / rate:.1%}"

    if line_rate is None:
        return collectives(cases)
    largest = [case for case in cases if case["bytes"] == cases[-1]["bytes"]]
    shares = {f"| {case['op']}": share(case, line_rate) for case in largest}
    shares |= {"| Speed-up": "Of line rate", "| ---": "---:"}
    lines = collectives(cases).split("\n")
    return "\n".join(f"{line} {shares.get(line.split(' |')[0], '')} |" for line in lines)


def torch_network(cases: Sequence[Case]) -> str:
    sizes = sorted({case["bytes"] for case in cases} - {0})
    cells = {(c["op"], c["bytes"]): f"{c.ratio('peer: gloo', 'ours'):.2f}" for c in cases}
    names = dict.fromkeys(op for op, _ in cells)
    rows = ([op, *(cells.get((op, size), "") for size in (*sizes, 0))] for op in names)
    return markdown(["", *map(format_bytes, sizes), "512 × 4096 × 2048"], rows)


def many_hosts(cases: Sequence[Case]) -> str:
    cells: dict[str, Callable[[Case], str]] = {
        "ours, ms": lambda case: f"{case.seconds('tileweave') * 1e3:.3g}",
        "the model, ms": lambda case: f"{case['predicted'] * 1e3:.3g}",
        "over Open MPI": lambda case: f"{case.ratio('mpi', 'tileweave'):.2f}",
    }
    rows = (
        [f"{count} hosts, {label}", *(cell(case) for case in cases if case["hosts"] == count)]
        for count in sorted({case["hosts"] for case in cases})
        for label, cell in cells.items()
    )
    return markdown(["all_reduce", *map(format_bytes, sorted({c["bytes"] for c in cases}))], rows)


def estimate(cases: Sequence[Case]) -> str:
    rows: dict[tuple[str, str], list[str]] = {}
    for case in cases:
        link = f"{case['gigabits']:.0f} Gbit/s, {case['latency'] * 1e6:.0f} µs"
        rows.setdefault((link, str(case["hosts"])), []).append(f"{case['seconds'] * 1e3:.3g}")
    sizes = (f"{format_bytes(size)}, ms" for size in sorted({case["bytes"] for case in cases}))
    return markdown(["Link", "Hosts", *sizes], ([*key, *times] for key, times in rows.items()))


# What 1 Gbit/s leaves for data, in frames of 1,514 bytes that hold 1,448.
LINE_RATE = 1e9 / 8 * 1448 / 1514

TABLES: dict[str, Callable[[Sequence[Case]], str]] = {
    "fused": fused,
    "fusion": fusion,
    "collectives": collectives,
    "formats": formats,
    "ggml": ggml,
    "threads": threads,
    "bf16": bf16,
    "unpacked": unpacked,
    "torch_all_reduce": torch_all_reduce,
    "torch_call_cost": torch_call_cost,
    "torch_model": torch_model,
    "torch_formats": torch_formats,
    "torch_moe": torch_moe,
    "torch_ddp": torch_ddp,
    "overlap_1gbit": overlap,
    "overlap": overlap,
    "moe_overlap_1gbit": moe_overlap,
    "network_collectives_1gbit": lambda cases: network_collectives(cases, LINE_RATE),
    "network_collectives": network_collectives,
    "network_fusion_1gbit": fusion,
    "network_fusion": fusion,
    "torch_network_1gbit": torch_network,
    "torch_network": torch_network,
    "many_hosts": many_hosts,
    "estimate": estimate,
}
