"""The parent of every worker and command, which outlives even the supervisor's SIGKILL.

The warden is a subreaper, and makes each process that it starts one too. So while such a process
lives, all its descendants stay below it, whatever they do with `fork` and `setsid`. When it dies
they become the warden's children, and any child that the warden didn't start is a leftover to
kill, unless it got SIGTERM with its tree and still has time to clean up. An exit is reported only
after that. When the supervisor's end of the socket closes, for whatever reason, everything is a
leftover.

It runs as a script of its own with no library but the standard one, which keeps it small and its
forks quick. Messages are JSON, one per packet; `spawner.py` is the other end.
"""

import contextlib
import ctypes
import errno
import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Container
from typing import Any, NoReturn

if __name__ == "__main__":  # started without site-packages, so say where our own packages are
    sys.path.append(__file__.rsplit("/", 4)[0])

from metewand_worker import descendants, process_limits

_SET_PARENT_DEATH_SIGNAL, _DROP_CAPABILITY, _SET_CHILD_SUBREAPER = 1, 24, 36
_CAP_DAC_OVERRIDE = 1

_libc = ctypes.CDLL(None)


def _prctl(option: int, value: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def become_subreaper() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def kill_leftovers(spared: Container[int]) -> None:
    """Kills this process's other children, and then theirs as they become its own."""
    beyond_reach = set[int]()
    while leftovers := {pid for pid in descendants.children() - beyond_reach if pid not in spared}:
        for pid in leftovers:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:  # it became another user, through sudo for example
                beyond_reach.add(pid)
        for pid in leftovers - beyond_reach:
            os.waitpid(pid, 0)


class Warden:
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._names: dict[int, str] = {}
        self._pids: dict[str, int] = {}
        self._terminating: dict[str, set[int]] = {}  # the descendants that got SIGTERM
        self._unreported: dict[str, int] = {}  # exit statuses

    def serve(self) -> None:
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        # A signal to the whole service is the supervisor's to act on.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        while True:
            ready = select.select([self._supervisor.fileno(), woken], [], [])[0]
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
                continue
            packet, descriptors, _, _ = socket.recv_fds(self._supervisor, 1 << 20, 4)
            if not packet:
                return
            order = json.loads(packet)
            if "command" in order:
                self._spawn(order, descriptors)
            else:
                self._signal(order["name"], order["signal"], order["to_all"])

    def _signal(self, name: str, number: int, to_all: bool) -> None:
        """Signals a process's group, and with `to_all` the descendants that have left it."""
        if pid := self._pids.get(name):
            if to_all:
                below = descendants.below({pid})
                if number == signal.SIGTERM:
                    self._terminating[name] = below
                for descendant in below:
                    with contextlib.suppress(OSError):
                        if os.getpgid(descendant) != pid:
                            os.kill(descendant, number)
            with contextlib.suppress(OSError):
                os.killpg(pid, number)
        if number == signal.SIGKILL and name in self._terminating:
            del self._terminating[name]
            self._reap()

    def _spawn(self, order: dict[str, Any], descriptors: list[int]) -> None:
        name, started_ns = order["name"], time.monotonic_ns()
        try:
            pid = _start(order, descriptors)
        except OSError as error:
            self._report(**refusal(name, error))
        else:
            self._names[pid], self._pids[name] = name, pid
            self._report(name=name, pid=pid, started_ns=started_ns)
        for descriptor in descriptors:
            os.close(descriptor)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if name := self._names.pop(child[0], None):
                    del self._pids[name]
                    self._unreported[name] = os.waitstatus_to_exitcode(child[1])
        if self._unreported:
            kill_leftovers(spared=set(self._names).union(*self._terminating.values()))
        for name in list(self._unreported):
            if not (name in self._terminating and self._terminating[name] & descendants.children()):
                self._terminating.pop(name, None)
                self._report(name=name, status=self._unreported.pop(name))

    def _report(self, **report: object) -> None:
        self._supervisor.send(json.dumps(report).encode())


def refusal(name: str, error: OSError) -> dict[str, Any]:
    """Makes the report that a process could not be started."""
    return {"name": name, "error": error.strerror, "errno": error.errno}


def _start(order: dict[str, Any], descriptors: list[int]) -> int:
    """Forks, and returns once the child has become the command."""
    warden, (complaint, complain) = os.getpid(), os.pipe()
    with open(complaint) as file:  # which `exec` closes
        try:
            if (pid := os.fork()) == 0:
                _become(order, descriptors, warden, complain)
        finally:
            os.close(complain)
        if reason := file.read():
            os.waitpid(pid, 0)
            raise OSError(*json.loads(reason))
    return pid


def _become(order: dict[str, Any], descriptors: list[int], warden: int, complain: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            is_ignored = number in order.get("ignored_signals", ())
            signal.signal(number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
        os.setsid()
        become_subreaper()
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() != warden:
            os._exit(1)
        if order["respects_permissions"]:  # so that read-only files are so for root too
            _prctl(_DROP_CAPABILITY, _CAP_DAC_OVERRIDE)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
            score.write(b"500")  # out of memory, the kernel should take a job before the daemon
        if order["cpus"]:
            os.sched_setaffinity(0, order["cpus"])
        os.umask(order["umask"])
        os.chdir(order["directory"])
        output, *others = descriptors
        for target, descriptor in [
            (1, output),
            (2, output),
            *zip(order["files"], others, strict=True),
        ]:
            os.dup2(descriptor, target)
        for descriptor in descriptors:
            os.close(descriptor)
        if "limits" in order:
            process_limits.impose(0, *order["limits"])
        _execute(order["command"], order["environment"])
    except BaseException as error:
        reason = getattr(error, "errno", None), getattr(error, "strerror", None) or str(error)
        os.write(complain, json.dumps(reason).encode())
    finally:
        os._exit(127)


def _execute(words: list[str], variables: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(words[0], words, variables)
    except OSError as error:
        if error.errno != errno.ENOEXEC:  # a script without `#!`, which a shell runs itself
            raise
    os.execve("/bin/sh", ["sh", "-c", '"$0" "$@"', *words], variables)


def main() -> None:
    # The socket takes the lowest free number, 3, which `_become` may then safely replace.
    inherited, *locks = map(int, sys.argv[1:])
    supervisor = socket.socket(fileno=os.dup(inherited))
    os.close(inherited)
    for lock in locks:
        os.set_inheritable(lock, False)
    become_subreaper()
    try:
        with contextlib.suppress(ConnectionError):
            Warden(supervisor).serve()
    finally:
        kill_leftovers(spared=())


if __name__ == "__main__":
    main()
