"""What signals order, against a search through every interleaving of small programs."""

import itertools
import operator
import os
import random

import pytest

from tile_kernels import tileweave

SEEDS = int(os.environ.get("TILEWEAVE_TEST_SEEDS", "150"))
SIGNALS = 3
WRITE, READ = ("write",), ("read",)
NOTIFY = "pto.comm.tnotify(%s{}, %k{} : !s, i32) {{notifyOp = #pto<notify_op HOW>}}"


def notify(signal, amount=1):
    return "notify", signal, amount


def assign(signal, value):
    return "set", signal, value


def wait(signal, value, how="ge"):
    return "wait", signal, value, how


def after(step, values):
    if step[0] not in ("notify", "set"):
        return values
    kind, signal, value = step
    return (*values[:signal], value + values[signal] * (kind == "notify"), *values[signal + 1 :])


def can_run(step, values):
    return step[0] != "wait" or getattr(operator, step[3])(values[step[1]], step[2])


def conflict(a, b):
    """Two adds may come in either order, and so may two equal sets."""
    if {a[0], b[0]} in ({"set"}, {"set", "notify"}):
        return a[1] == b[1] and a != b
    return {a, b} == {WRITE, READ}


def faults_of(blocks):
    """Those that some interleaving comes to."""
    faults, states, open_states = set(), set(), [((0,) * len(blocks), (0,) * SIGNALS)]
    while open_states:
        if (state := open_states.pop()) in states:
            continue
        states.add(state)
        places, values = state
        due = {i: blocks[i][at] for i, at in enumerate(places) if at < len(blocks[i])}
        if any(conflict(*pair) for pair in itertools.combinations(due.values(), 2)):
            faults.add("race")
        moves = [
            ((*places[:i], places[i] + 1, *places[i + 1 :]), after(step, values))
            for i, step in due.items()
            if can_run(step, values)
        ]
        if due and not moves:
            faults.add("deadlock")
        open_states += moves
    return faults


def text_of(blocks):
    lines = [
        "!s = !pto.tensor_view<1xi32>",
        "func.func @kernel(%p: !pto.ptr<i32>, %block_idx: i32) {",
        *(f"%c{i} = arith.constant {i} : index" for i in range(SIGNALS)),
        "%far = arith.constant 16 : index",  # Beyond the signals' cache line.
        *(f"%k{i} = arith.constant {i} : i32" for i in range(-32, 64)),
    ]
    for i in range(SIGNALS):
        lines += [
            f"%p{i} = pto.addptr %p, %c{i} : !pto.ptr<i32> -> !pto.ptr<i32>",
            f"%s{i} = pto.make_tensor_view %p{i}, shape = [%c1], strides = [%c1] : !s",
        ]
    forms = {
        "write": "pto.store_scalar %k1, %p[%far] : !pto.ptr<i32>, i32",
        "read": "%value = pto.load_scalar %p[%far] : !pto.ptr<i32> -> i32",
        "notify": NOTIFY.replace("HOW", "atomic_add"),
        "set": NOTIFY.replace("HOW", "set"),
        "wait": "pto.comm.twait(%s{}, %k{} : !s, i32) {{cmp = #pto<wait_cmp {}>}}",
    }
    for i, steps in enumerate(blocks):
        lines += [f"%is{i} = arith.cmpi eq, %block_idx, %k{i} : i32", f"scf.if %is{i} {{"]
        lines += [*(forms[kind].format(*numbers) for kind, *numbers in steps), "}"]
    return "\n".join([*lines, "return", "}"])


def found_in(blocks):
    result = tileweave("sim", "-", f"--blocks={len(blocks)}", input=text_of(blocks), status=None)
    found = {kind for kind in ("race", "deadlock") if f"error: {kind}" in result.stderr}
    assert result.returncode == bool(found), result.stderr
    return found


def counting_blocks(seed):
    """Written in an order in which it can run, so it has no deadlock."""
    rng = random.Random(seed)
    blocks, values = [[] for _ in range(rng.randint(3, 5))], [0] * rng.randint(1, SIGNALS)
    writer, reader = rng.sample(blocks, 2)
    writer += [WRITE]
    for _ in range(rng.randint(6, 22)):
        steps, signal = rng.choice(blocks), rng.randrange(len(values))
        if values[signal] and rng.random() < 0.5:
            steps.append(wait(signal, max(1, values[signal] - rng.choice([0, 0, 1]))))
        else:
            steps.append(notify(signal))
            values[signal] += 1
    reader += [READ]
    return blocks


def relaying_blocks(seed):
    """Each block waits for the last notify, with any comparison, and then makes any notify."""
    rng = random.Random(seed)
    blocks, values = [[] for _ in range(rng.randint(2, 4))], (0,) * SIGNALS
    signals, turns = rng.randint(1, SIGNALS), rng.randint(2, 7)
    write_turn, read_turn = sorted(rng.sample(range(turns), 2))
    steps = blocks[0]
    for turn in range(turns):
        steps += [WRITE] * (turn == write_turn) + [READ] * (turn == read_turn)
        signal, old = rng.randrange(signals), values
        for _ in range(rng.choice([1, 1, 2])):
            steps.append(rng.choice([notify, notify, assign])(signal, rng.choice([-1, 1, 1, 2])))
            values = after(steps[-1], values)
        new = values[signal]
        hows = ["ge", "gt"] if new > old[signal] else ["le", "lt"]
        how = rng.choice([*hows, "eq", "ne"])
        steps = rng.choice([other for other in blocks if other is not steps])
        wanted = {"gt": new - 1, "lt": new + 1, "ne": old[signal]}.get(how, new)
        steps.append(wait(signal, wanted, how))
    return blocks


# The simulator is no search, so it is not exact where signals also fall.
@pytest.mark.parametrize(("generate", "share"), [(counting_blocks, 0), (relaying_blocks, 0.005)])
def test_random_programs(generate, share):
    verdicts = [(faults_of(blocks), found_in(blocks)) for blocks in map(generate, range(SEEDS))]
    assert 0.1 < sum(bool(faults) for faults, _ in verdicts) / SEEDS < 0.9
    wrong = [
        seed
        for seed, (faults, found) in enumerate(verdicts)
        if found - faults or (faults and not found)
    ]
    assert len(wrong) <= share * SEEDS, wrong


def test_a_counting_barrier_orders_each_round():
    rounds = [
        [*map(notify, range(3)), wait(block, count)] for block in range(3) for count in (3, 6)
    ]
    for writer, reader in itertools.permutations(range(3), 2):
        blocks = [
            [WRITE] * (i == writer) + rounds[2 * i] + [READ] * (i == reader) + rounds[2 * i + 1]
            for i in range(3)
        ]
        assert faults_of(blocks) == found_in(blocks) == set()


TAKE = [wait(0, 1), notify(0, -1)]
PROTOCOLS = {
    "a third block can end the wait": (
        [[wait(0, 1), READ], [notify(1), WRITE, notify(0)], [wait(1, 1), notify(0)]],
        {"race"},
    ),
    "either set ends the wait": (
        [[wait(0, 1), READ], [WRITE, assign(0, 1)], [assign(0, 1)]],
        {"race"},
    ),
    "a semaphore": ([[notify(0), WRITE, notify(0), notify(0)], [*TAKE, *TAKE, READ, *TAKE]], set()),
    "a semaphore taken too seldom": ([[notify(0), WRITE, notify(0)], [*TAKE, READ]], {"race"}),
    "a latch that counts down": (
        [
            [assign(0, 2), notify(1), wait(0, 0, "eq"), READ],
            [wait(1, 1), notify(0, -1)],
            [wait(1, 1), WRITE, notify(0, -1)],
        ],
        set(),
    ),
    "the first value ends the wait": (
        [[assign(0, 1), WRITE, assign(0, 0)], [wait(0, 0, "eq"), READ]],
        {"race"},
    ),
    "the last round's value ends the wait": (
        [
            [assign(0, 1), wait(1, 1), assign(0, 0), WRITE, assign(0, 1)],
            [wait(0, 1), notify(1), wait(0, 1), READ],
        ],
        {"race"},
    ),
    "adds, and then a set that is enough as well": (
        [
            [notify(0), notify(1)],
            [WRITE, notify(0), notify(1)],
            [wait(1, 2), assign(0, 5)],
            [wait(0, 2), READ],
        ],
        set(),
    ),
    "an add that knows one of two sets": (
        [[assign(0, 1)], [assign(0, 1), notify(1)], [wait(1, 1), notify(0)]],
        {"race"},
    ),
    "a set that knows one of two others": (
        [[assign(0, 1)], [assign(0, 1), assign(0, 2)]],
        {"race"},
    ),
    "an add that jumps over the value": (
        [[notify(0, 2), WRITE, assign(0, 1)], [wait(0, 1, "eq"), READ]],
        set(),
    ),
    "a value that can be missed": (
        [[notify(0), wait(1, 1), notify(0)], [wait(0, 1, "eq")], [wait(0, 1), notify(1)]],
        {"deadlock"},
    ),
}


@pytest.mark.parametrize(("blocks", "faults"), PROTOCOLS.values(), ids=PROTOCOLS)
def test_the_order_of_the_blocks_does_not_matter(blocks, faults):
    assert faults_of(blocks) == faults
    for order in itertools.permutations(blocks):
        assert found_in(order) == faults
