import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from commands import TILEWEAVE, tileweave, wait_for

# Each rank leaves its own process id and its child's in a file.
SLEEPER = 'sleep 100 & echo $$ $! > "$0/tmp$$"; mv "$0/tmp$$" "$0/$TILEWEAVE_RANK"; wait'


def recorded(folder):
    return [int(pid) for file in folder.glob("[0-9]") for pid in file.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_ranks_get_their_place_and_their_arguments_untouched():
    script = 'echo "$TILEWEAVE_RANK/$TILEWEAVE_WORLD_SIZE $(cat) $*"'
    words = ["--ranks", "--", "[a,b]", "$x y", "run"]
    result = tileweave("launch --ranks 3 -- sh -c", script, "sh", *words, input="typed")
    assert sorted(result.stdout.splitlines()) == [
        f"{rank}/3 {'typed' if rank == 0 else ''} {' '.join(words)}" for rank in range(3)
    ]


@pytest.mark.parametrize(
    ("ending", "message"),
    [("exit 7", "rank 2 exited with status 7"), ("kill -9 $$", "rank 2 was killed by signal 9")],
)
def test_one_failure_ends_all_ranks_and_their_children(tmp_path, ending, message):
    failing = f'until [ -e "$0/0" ] && [ -e "$0/1" ]; do sleep 0.01; done; {ending}'
    script = f'if [ $TILEWEAVE_RANK = 2 ]; then {failing}; fi; trap "" TERM; {SLEEPER}'
    start = time.monotonic()
    assert message in tileweave("launch --ranks 3 -- sh -c", script, tmp_path, status=1).stderr
    assert time.monotonic() - start < 10
    assert [is_running(pid) for pid in recorded(tmp_path)] == [False] * 4


def test_a_program_behind_a_wrapper_may_clean_up(tmp_path):
    inner = """trap 'sleep 0.2; touch "$0/clean"; exit' TERM; touch "$0/up"; sleep 100 & wait"""
    failing = 'until [ -e "$0/up" ]; do sleep 0.01; done; exit 1'
    script = f'if [ $TILEWEAVE_RANK = 1 ]; then {failing}; fi; sh -c "$1" "$0"; true'
    tileweave("launch --ranks 2 -- sh -c", script, tmp_path, inner, status=1)
    assert (tmp_path / "clean").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ranks_do_not_outlive_the_launcher(tmp_path, number):
    script = 'echo $$ > "$0/tmp$$"; mv "$0/tmp$$" "$0/$TILEWEAVE_RANK"; exec sleep 100'
    command = [TILEWEAVE, "launch", "--ranks", "2", "--", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command) as launcher:
        wait_for(lambda: len(recorded(tmp_path)) == 2)
        launcher.send_signal(number)
    assert launcher.returncode == -number
    wait_for(lambda: not any(map(is_running, recorded(tmp_path))))


def test_a_missing_program_gives_one_message():
    result = tileweave("launch --ranks 4 -- no-such-program", status=1)
    assert result.stderr == "tileweave: error: cannot run 'no-such-program': it is not on PATH\n"


def test_ranks_behind_wrappers_find_each_other_under_mpichs_launcher():
    """Its proxy gives each child these variables, and nothing that names the job."""
    script = '"$0" run all --m 2 --k 2 --n 2; exit $?'
    wrappers = [["sh", "-c", script], ["sh", "-c", f"sh -c '{script}' \"$0\"; exit $?"]]
    shared = {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2", "TILEWEAVE_TIMEOUT": "20"}
    ranks = [
        subprocess.Popen(
            [*wrapper, TILEWEAVE],
            env=os.environ | shared | {"PMI_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, wrapper in enumerate(wrappers)
    ]
    outputs = [process.communicate()[0] for process in ranks]
    assert [process.returncode for process in ranks] == [0, 0]
    assert "2 ranks" in outputs[0]
