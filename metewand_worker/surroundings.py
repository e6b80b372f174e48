"""What a process inherits from the shell that starts it, as a value that another can take on."""

import os
import resource
import signal
from typing import Self

from msgspec import Struct

# Python ignores the first two itself as it starts, and nothing can wait for a child under the last.
_NOT_PASSED_ON = {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD}
_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})


class Surroundings(Struct, frozen=True, kw_only=True):
    """A caller's environment and process settings. They hold secrets, so no record has them."""

    program: str = ""  # any token for one run of the caller's program
    arguments: list[bytes] = []  # its `sys.argv`
    variables: dict[bytes, bytes] = {}
    added: dict[bytes, bytes] = {}  # those that the job was given by name
    is_whole: bool = False  # `variables` are all that the caller has, and the settings below count
    umask: int = 0o022
    cpus: list[int] = []
    niceness: int = 0
    ignored_signals: list[int] = []
    limits: dict[int, tuple[int, int]] = {}  # soft and hard, by the number of the resource

    def __repr__(self) -> str:
        return "<Surroundings>"

    @classmethod
    def of_this_process(cls) -> Self:
        # Read, since setting it to learn the old one would affect other threads.
        with open("/proc/self/status", "rb") as status:
            umask = int(status.read().partition(b"\nUmask:")[2].split()[0], 8)
        signals = sorted(map(int, signal.valid_signals() - _NOT_PASSED_ON))
        return cls(
            variables=own_variables(),
            is_whole=True,
            umask=umask,
            cpus=sorted(os.sched_getaffinity(0)),
            niceness=os.getpriority(os.PRIO_PROCESS, 0),
            ignored_signals=[it for it in signals if signal.getsignal(it) == signal.SIG_IGN],
            limits={number: resource.getrlimit(number) for number in _LIMITS},
        )

    def environment(self) -> dict[bytes, bytes]:
        """Returns the caller's variables, and those by which a daemon knows its own processes."""
        ours = {name: it for name, it in os.environb.items() if name.startswith(b"METEWAND_")}
        return self.variables | self.added | ours

    def adopt(self) -> None:
        """Takes on the umask, CPUs and ignored signals, which children then inherit."""
        os.umask(self.umask)
        os.sched_setaffinity(0, self.cpus)
        for number in self.ignored_signals:
            signal.signal(number, signal.SIG_IGN)


def own_variables() -> dict[bytes, bytes]:
    """Returns this process's variables, without the LC_CTYPE that Python sets in the C locale."""
    variables = dict(os.environb)
    if variables.get(b"LC_CTYPE") in (b"C.UTF-8", b"C.utf8", b"UTF-8"):
        del variables[b"LC_CTYPE"]
        with open("/proc/self/environ", "rb") as inherited:
            entries = (it.partition(b"=") for it in inherited.read().split(b"\0"))
        variables |= {name: value for name, _, value in entries if name == b"LC_CTYPE"}
    return variables
