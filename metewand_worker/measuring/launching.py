"""Starts a program's process ahead of the clock, so that only the program itself is timed.

Linux counts the memory of the process that forked a program into that program's peak, so one
forked from here would seem at least as large as Python. A small shell therefore forks a child,
which ends that shell and waits for a line on a socket. The child becomes ours, since a worker is a
subreaper. When the line comes, it replaces itself with the program. The shell never reads the
program's words as shell syntax.
"""

import os
import re
import shutil
import socket
import subprocess

from metewand_worker import process_limits
from metewand_worker.link.messages import Command
from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.surroundings import own_variables

# Not `(...) &`, which would make the child ignore SIGINT and SIGQUIT.
_LAUNCHER = """(
    exec 3<&0 <"$1" && shift && read -r metewand_pid metewand_rest </proc/self/stat &&
    kill -KILL $$ && echo "$metewand_pid" >&3 && read -r metewand_rest <&3 && exec "$@" 3<&-
); exit"""
_PASSED_ON_BY_SH = re.compile(rb"(?!(IFS|OPTIND|PPID)\Z)[A-Za-z_]\w*")


def fork_waiting(command: Command, stdout: int, stderr: int) -> tuple[int, socket.socket]:
    """Returns a child in a group of its own, and the socket on which a line starts the program."""
    words, caller = command.arguments, command.surroundings
    environment = caller.environment() if caller else own_variables()
    program = os.fsdecode(words[0])
    if not shutil.which(program, path=os.fsdecode(environment.get(b"PATH", os.defpath))):
        raise OrderFailed("setup_failure", f'There is no program "{program}" to run.')
    words, environment = _past_the_shell(words, environment)
    shell: list[str | bytes] = ["/bin/sh", "-c", _LAUNCHER, "sh", command.stdin, *words]
    ours, theirs = socket.socketpair()
    if command.discards_stdout:
        stdout = subprocess.DEVNULL
    with theirs:
        gate = theirs.fileno()
        status = subprocess.call(
            shell, stdin=gate, stdout=stdout, stderr=stderr, env=environment, process_group=0
        )
    if not (announced := ours.recv(32)):
        raise ChildProcessError(f"/bin/sh could not fork it, and exited with status {status}")
    if caller:
        process_limits.impose(int(announced), caller.niceness, caller.limits.items())
    return int(announced), ours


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
