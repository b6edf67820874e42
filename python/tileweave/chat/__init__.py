"""A rank of `tileweave chat`. The command has started it, bound it and set its threads."""

import signal


def main() -> int:
    # Until there is an answer to end, Ctrl-C ends the chat without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from tileweave.chat._rank import run

    return run()
