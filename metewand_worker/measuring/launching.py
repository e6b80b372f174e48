"""Starts a program's process ahead of the clock, so that only the program itself is timed.

Linux counts the memory of the process that forked a program into that program's peak, so one
forked from here would seem at least as large as Python. A small shell therefore forks a child,
which ends that shell and waits for a line on a socket. The child becomes ours, since a worker is a
subreaper. When the line comes, it replaces itself with the program. The shell never reads the
program's words as shell syntax.
"""

import os
import re
import resource
import shutil
import socket
import struct
import subprocess
from typing import NamedTuple

from metewand_worker import process_limits
from metewand_worker.link.messages import Command
from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.surroundings import Surroundings, own_variables

# Not `(...) &`, which would make the child ignore SIGINT and SIGQUIT.
_LAUNCHER = """(
    exec 3<&0 <"$1" && shift &&
    kill -KILL $$ && echo >&3 && read -r metewand_rest <&3 && exec "$@" 3<&-
); exit"""
_CREDENTIALS = struct.Struct("iII")  # of a message's sender: its pid, user and group
_PASSED_ON_BY_SH = re.compile(rb"(?!(IFS|OPTIND|PPID)\Z)[A-Za-z_]\w*")


class _Launch(NamedTuple):
    """What is the same for every run of a command, and takes as long to find as a fork does."""

    caller: Surroundings | None
    program: str
    words: list[bytes]
    environment: dict[bytes, bytes]
    limits: list[tuple[int, tuple[int, int]]]  # those that differ from ours


_launches: dict[tuple[bytes, ...], _Launch] = {}


def fork_waiting(command: Command, stdout: int, stderr: int) -> tuple[int, socket.socket]:
    """Returns a child in a group of its own, and the socket on which a line starts the program."""
    words, caller = command.arguments, command.surroundings
    launch = _launches.get(key := tuple(words))
    if launch is None or launch.caller != caller or not os.access(launch.program, os.X_OK):
        launch = _launches[key] = _work_out(words, caller)
    shell: list[str | bytes] = ["/bin/sh", "-c", _LAUNCHER, "sh", command.stdin, *launch.words]
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
    if command.discards_stdout:
        stdout = subprocess.DEVNULL
    with theirs:
        gate = theirs.fileno()
        status = subprocess.call(
            shell, stdin=gate, stdout=stdout, stderr=stderr, env=launch.environment, process_group=0
        )
    line, ancillary, *_ = ours.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
    if not line:
        raise ChildProcessError(f"/bin/sh could not fork it, and exited with status {status}")
    pid, *_ = _CREDENTIALS.unpack(ancillary[0][2])
    if caller:
        process_limits.impose(pid, caller.niceness, launch.limits)
    return pid, ours


def _work_out(words: list[bytes], caller: Surroundings | None) -> _Launch:
    environment = caller.environment() if caller else own_variables()
    name = os.fsdecode(words[0])
    if not (program := shutil.which(name, path=os.fsdecode(environment.get(b"PATH", os.defpath)))):
        raise OrderFailed("setup_failure", f'There is no program "{name}" to run.')
    limits = (
        [it for it in caller.limits.items() if it[1] != resource.getrlimit(it[0])] if caller else []
    )
    return _Launch(caller, program, *_past_the_shell(words, environment), limits)


def _past_the_shell(
    words: list[bytes], environment: dict[bytes, bytes]
) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Has `env` set the variables that `sh` would drop or change, such as bash's functions.

    Their values travel under other names, since any user can read a process's arguments.
    """
    names = [name for name in environment if not _PASSED_ON_BY_SH.fullmatch(name)]
    if not names:
        return words, environment
    if b"=" in words[0]:  # which `env` would take for one more variable
        words = [b"nice", b"-n0", *words]
    aliases = {name: b"metewand_%d" % number for number, name in enumerate(names)}
    script = [b"-u " + alias for alias in aliases.values()] + [b"--"]
    for name, alias in aliases.items():
        script.append(b"'%s'=${%s}" % (re.sub(rb"['\\]", rb"\\\g<0>", name), alias))
    renamed = {aliases.get(name, name): value for name, value in environment.items()}
    return [b"/usr/bin/env", b"-S", b" ".join(script), *words], renamed
