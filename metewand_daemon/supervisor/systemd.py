"""Speaks systemd's notification protocol, and logs in a form that the journal understands."""

import asyncio
import contextlib
import logging
import os
import socket
import sys

_JOURNAL_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class Notifier:
    """Sends the daemon's status to NOTIFY_SOCKET, if set. It unsets that, so no child has it."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) * watched / 1e6

    def notify(self, *lines: str, patience: float = 0) -> None:
        if self._address:
            self._socket.settimeout(patience)
            with contextlib.suppress(OSError):  # whoever listened may be gone, or slow
                self._socket.sendto("\n".join(lines).encode(), self._address)

    def feed_watchdog(self) -> None:
        """Pings the watchdog, now and regularly. The loop does it, so that a stuck one shows."""
        if self._watchdog_seconds:
            self.notify("WATCHDOG=1")
            asyncio.get_running_loop().call_later(self._watchdog_seconds / 3, self.feed_watchdog)


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _with_priority(super().format(record), record.levelno)


def _with_priority(text: str, level: int) -> str:
    return "\n".join(f"<{_JOURNAL_PRIORITIES.get(level, 7)}>{line}" for line in text.splitlines())


def _is_journal() -> bool:
    """Whether stderr leads to the journal. The variable is inherited where the stream is not."""
    with contextlib.suppress(OSError):  # stderr may be closed
        stream = os.fstat(2)
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False


def report_failure(message: str) -> None:
    """Prints why the daemon can't run, with no time stamp, since a client may pass it on."""
    with contextlib.suppress(OSError):  # a full disk may be the failure
        print(_with_priority(message, logging.ERROR) if _is_journal() else message, file=sys.stderr)


def log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    if _is_journal():
        handler.setFormatter(_JournalFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
