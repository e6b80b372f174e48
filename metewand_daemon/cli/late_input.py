"""Passes a stdin that was silent when its command was queued on to that command.

The command waits for input only if it reads any, as in a shell. A pipeline's producer may take as
long as it likes. A parent, such as a CI system, often never writes, so its silence has a limit.
"""

import contextlib
import subprocess
import sys
import threading
from pathlib import Path

from metewand_daemon.cli import standard_input
from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.client import Client, transfer
from metewand_daemon.errors import DaemonUnavailable, MetewandError
from metewand_daemon.protocol.requests import GiveInput

_RENEWAL_SECONDS = 1.0
_PARENTS_SECONDS = 10


def pass_on(job: str, outlives_this_process: bool) -> None:
    """Starts a thread or a process that watches stdin until it ends, or the job does."""
    patience = [_PARENTS_SECONDS] if standard_input.is_held_by_a_parent() else []
    if outlives_this_process:
        words = [sys.executable, "-P", "-m", __name__, job, *map(str, patience)]
        subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    else:
        threading.Thread(target=_promise_until_sent, args=[job, *patience], daemon=True).start()


def _promise_until_sent(job: str, patience: int | None = None) -> None:
    has_begun = threading.Event()
    sender = threading.Thread(target=_send, args=[job, patience, has_begun], daemon=True)
    sender.start()
    with Client(start=False) as client:
        while sender.is_alive():
            with contextlib.suppress(DaemonUnavailable):  # a queued job waits for the next one
                promise = GiveInput(job=job, has_begun=has_begun.is_set())
                if not client.connect().ask(promise, bool):
                    return
            sender.join(_RENEWAL_SECONDS)


def _send(job: str, patience: int | None, has_begun: threading.Event) -> None:
    try:
        if standard_input.is_ready(patience):
            has_begun.set()
            content = standard_input.read_stream()
        else:
            tell(
                f"Job {job} gets no input, since stdin was silent for {patience} s. "
                "To wait longer, put `cat |` before the command. To skip this, add `</dev/null`."
            )
            content = b""
        try:
            _give(job, content)
        except DaemonUnavailable:  # it was stopped meanwhile, and the job is the next one's
            _give(job, content)
    except (MetewandError, OSError) as error:
        tell(f"Job {job} can't get its input: {error}")


def _give(job: str, content: bytes | Path) -> None:
    with Client(start=bool(content)) as client:
        connection = client.connect()
        connection.ask(GiveInput(job=job, input=transfer.store_blob(connection, content)), bool)


if __name__ == "__main__":
    _promise_until_sent(sys.argv[1], *map(int, sys.argv[2:]))
