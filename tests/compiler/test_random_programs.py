"""The sync pass and the simulator check each other, and NumPy checks the planner."""

import os
import random
import re

import pytest
from numpy.testing import assert_array_equal

from audit.removal import CAUGHT, audit_program, find_pairs
from audit.text import parse
from programs import Program
from tile_kernels import SYNC, tileweave
from tileweave import sim

SEEDS = int(os.environ.get("TILEWEAVE_TEST_SEEDS", "240"))


@pytest.mark.parametrize("event_ids", [8, 2, 1])
def test_inserted_sync_gives_the_result_of_program_order(tmp_path, event_ids):
    path = tmp_path / "program.pto"
    for seed in range([8, 2, 1].index(event_ids), SEEDS, 3):
        program = Program(seed)
        path.write_text(program.text())
        flags = [*SYNC, f"--graph-sync-solver-event-id-max={event_ids}"]
        result = sim.run(path, program.kernel.arguments, outputs=range(3), flags=flags)
        assert not result.findings, f"seed {seed}: {result.findings[0]}"
        for position, expected in enumerate(program.expected()):
            assert_array_equal(result.outputs[position], expected, f"seed {seed}")


def test_the_synced_program_passes_the_check_of_flags_and_needs_nothing_more(tmp_path):
    source, synced = tmp_path / "program.pto", tmp_path / "synced.pto"
    for seed in range(SEEDS // 4):
        flags = [f"--graph-sync-solver-event-id-max={[8, 8, 8, 2, 1][seed % 5]}", "--emit-pto-ir"]
        source.write_text(Program(seed).text())
        tileweave("compile", source, *flags, "-o", synced)
        assert synced.read_text().count("PIPE_ALL") == 1
        again = tileweave("compile", synced, *flags)
        assert (again.stdout, again.stderr) == (synced.read_text(), ""), f"seed {seed}"


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, SEEDS // 4), marks=pytest.mark.slow)], ids=str
)
def test_whatever_sync_is_removed_is_made_up_for(tmp_path, seeds):
    path = tmp_path / "program.pto"
    for seed in seeds:
        program, rng = Program(seed), random.Random(seed)
        path.write_text(program.text())
        lines = tileweave("compile", path, "--explain-sync", "--emit-pto-ir").stdout.splitlines()
        parts = [pair.lines for pair in find_pairs(parse(lines))]
        parts += [{at} for at, line in enumerate(lines) if "pto.barrier" in line]
        for gone in [*parts, set().union(*rng.sample(parts, len(parts) // 2))]:
            path.write_text("\n".join(line for at, line in enumerate(lines) if at not in gone))
            result = sim.run(path, program.kernel.arguments, outputs=[], flags=SYNC)
            assert not result.findings, f"seed {seed} without {gone}: {result.findings[0]}"


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, SEEDS), marks=pytest.mark.slow)], ids=str
)
def test_flags_in_the_wrong_places_leave_no_race(tmp_path, seeds):
    """They may move into and out of loops and branches, and so also hang or be lost."""
    path, mended = tmp_path / "program.pto", 0
    for seed in seeds:
        program, rng = Program(seed), random.Random(seed)
        path.write_text(program.text())
        synced = tileweave("compile", path, "--emit-pto-ir").stdout.splitlines()
        for _ in range(4):
            lines = synced.copy()
            at = rng.choice([at for at, line in enumerate(lines) if "_flag[" in line])
            places = [at for at, line in enumerate(lines) if re.match(r" *pto\.t|.*scf.for", line)]
            to = rng.choice(sorted(places, key=lambda place: abs(place - at))[:5])
            lines.insert(to, lines[at])
            del lines[at + (to <= at)]
            path.write_text("\n".join(lines))
            before, after = (
                {f.kind for f in sim.run(path, program.kernel.arguments, flags=flags).findings}
                for flags in ([], SYNC)
            )
            assert after <= before - {"race"}, f"seed {seed}: line {at + 1} before {to + 1}"
            mended += "race" in before
    assert mended > len(seeds) // 2


def test_without_the_flags_that_follow_loads_every_program_races(tmp_path):
    source, broken = tmp_path / "program.pto", tmp_path / "broken.pto"
    caught = []
    for seed in range(20):
        program = Program(seed)
        source.write_text(program.text())
        synced = tileweave("compile", source, *SYNC, "--emit-pto-ir").stdout
        broken.write_text(re.sub(r".*_flag(_dyn)? ?\[<PIPE_MTE2>.*\n", "", synced))
        caught.append(
            {finding.kind for finding in sim.run(broken, program.kernel.arguments).findings}
        )
    assert caught == [{"race"}] * len(caught)


@pytest.mark.parametrize("seed", range(SEEDS // 60))
def test_a_second_checker_agrees_on_each_pair_of_flags_that_is_removed(tmp_path, seed):
    audit = audit_program(seed, tmp_path).run(tries=2)
    assert not audit.disputes
    assert audit.compared >= list(audit.verdicts.values()).count(CAUGHT) > 0
