"""What signals order, against a search through every interleaving of small programs."""

import itertools
import os
import random

import pytest

from tile_kernels import tileweave

SEEDS = int(os.environ.get("TILEWEAVE_TEST_SEEDS", "150"))
SIGNALS = 3
WRITE, READ = ("write",), ("read",)


def notify(signal):
    return "notify", signal


def wait(signal, least):
    return "wait", signal, least


def can_race(blocks):
    """Whether some interleaving brings one block to the write and another to the read."""
    states, open_states = set(), [(0,) * len(blocks)]
    while open_states:
        if (state := open_states.pop()) in states:
            continue
        states.add(state)
        done = [step for steps, at in zip(blocks, state, strict=True) for step in steps[:at]]
        due = {i: blocks[i][at] for i, at in enumerate(state) if at < len(blocks[i])}
        if {WRITE, READ} <= set(due.values()):
            return True
        for i, step in due.items():
            if step[0] != "wait" or done.count(notify(step[1])) >= step[2]:
                open_states.append((*state[:i], state[i] + 1, *state[i + 1 :]))
    return False


def text_of(blocks):
    lines = [
        "!s = !pto.tensor_view<1xi32>",
        "func.func @kernel(%p: !pto.ptr<i32>, %block_idx: i32) {",
        *(f"%c{i} = arith.constant {i} : index" for i in range(SIGNALS + 1)),
        *(f"%k{i} = arith.constant {i} : i32" for i in range(32)),
    ]
    for i in range(SIGNALS):
        lines += [
            f"%p{i} = pto.addptr %p, %c{i} : !pto.ptr<i32> -> !pto.ptr<i32>",
            f"%s{i} = pto.make_tensor_view %p{i}, shape = [%c1], strides = [%c1] : !s",
        ]
    forms = {
        "write": f"pto.store_scalar %k1, %p[%c{SIGNALS}] : !pto.ptr<i32>, i32",
        "read": f"%value = pto.load_scalar %p[%c{SIGNALS}] : !pto.ptr<i32> -> i32",
        "notify": "pto.comm.tnotify(%s{}, %k1 : !s, i32) {{notifyOp = #pto<notify_op atomic_add>}}",
        "set": "pto.comm.tnotify(%s{}, %k1 : !s, i32) {{notifyOp = #pto<notify_op set>}}",
        "wait": "pto.comm.twait(%s{}, %k{} : !s, i32) {{cmp = #pto<wait_cmp ge>}}",
    }
    for i, steps in enumerate(blocks):
        lines += [f"%is{i} = arith.cmpi eq, %block_idx, %k{i} : i32", f"scf.if %is{i} {{"]
        lines += [*(forms[kind].format(*numbers) for kind, *numbers in steps), "}"]
    return "\n".join([*lines, "return", "}"])


def finds_race(blocks):
    result = tileweave("sim", "-", f"--blocks={len(blocks)}", input=text_of(blocks), status=None)
    assert result.returncode == ("error: race" in result.stderr), result.stderr
    return result.returncode == 1


def random_blocks(seed):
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


def test_random_programs():
    programs = {seed: random_blocks(seed) for seed in range(SEEDS)}
    expected = {seed: can_race(blocks) for seed, blocks in programs.items()}
    assert 0.1 < sum(expected.values()) / SEEDS < 0.9
    assert [seed for seed in programs if finds_race(programs[seed]) != expected[seed]] == []


def test_a_counting_barrier_orders_each_round():
    rounds = [
        [*map(notify, range(3)), wait(block, count)] for block in range(3) for count in (3, 6)
    ]
    for writer, reader in itertools.permutations(range(3), 2):
        blocks = [
            [WRITE] * (i == writer) + rounds[2 * i] + [READ] * (i == reader) + rounds[2 * i + 1]
            for i in range(3)
        ]
        assert not can_race(blocks)
        assert not finds_race(blocks)


@pytest.mark.parametrize(
    "blocks",
    [
        # The third can end the reader's wait, once it has passed a signal of its own.
        [[wait(0, 1), READ], [notify(1), WRITE, notify(0)], [wait(1, 1), notify(0)]],
        # Either set ends it.
        [[wait(0, 1), READ], [WRITE, ("set", 0)], [("set", 0)]],
    ],
)
def test_no_order_of_the_blocks_hides_a_race(blocks):
    assert all(map(finds_race, itertools.permutations(blocks)))
