"""Measuring any program.

Linux counts the memory of the process that forked a program into that program's peak, so one
started from here would seem at least as large as Python. A small shell therefore forks a child
that waits at a gate, and exits. The child becomes ours, since a worker is a subreaper. Once the
clock runs, the gate opens and the child replaces itself with the program. The shell never reads
the program's arguments as shell syntax.
"""

import os
import select
import shutil
import signal
from time import monotonic_ns

from metewand_worker import values
from metewand_worker.link.messages import Command, Measured
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.outcomes import Timing, describe_exit
from metewand_worker.values import spill

_GATED = '(exec 4>&-; read -r _ <&3 && exec "$@" 3<&-) & echo $! >&4'
_MAX_KEPT_BYTES = 256 << 20


class _Program:
    def __init__(self, arguments: list[str], keeps_output: bool) -> None:
        path = shutil.which(arguments[0])
        if path is None:
            raise OrderFailed("setup_failure", f'There is no program "{arguments[0]}" to run.')
        gate, self._gate = os.pipe()
        announcement, announcer = os.pipe()
        pipes = {number: os.pipe() for number in (1, 2) if keeps_output}
        given = {3: gate, 4: announcer} | {number: pipe[1] for number, pipe in pipes.items()}
        shell = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _GATED, "sh", os.path.abspath(path), *arguments[1:]],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in given.items()],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        for descriptor in given.values():
            os.close(descriptor)
        with open(announcement) as file:
            self._pid = int(file.read())
        os.waitpid(shell, 0)
        self._open_pipes = {pipe[0]: number for number, pipe in pipes.items()}
        self.output = {1: bytearray(), 2: bytearray()}

    def run(self) -> tuple[int, Timing]:
        exited = os.pidfd_open(self._pid)
        started = monotonic_ns()
        os.write(self._gate, b"\n")
        while exited not in (ready := select.select([exited, *self._open_pipes], [], [])[0]):
            self._read(ready)
        wall = monotonic_ns() - started
        _, status, usage = os.wait4(self._pid, 0)
        while ready := select.select(list(self._open_pipes), [], [], 0)[0]:
            self._read(ready)
        for descriptor in (exited, self._gate, *self._open_pipes):
            os.close(descriptor)
        cpu = round((usage.ru_utime + usage.ru_stime) * 1e9)
        timing = Timing(wall, wall, cpu or None, usage.ru_maxrss * 1024 or None)
        return os.waitstatus_to_exitcode(status), timing

    def _read(self, ready: list[int]) -> None:
        for descriptor in ready:
            number = self._open_pipes[descriptor]
            if not (chunk := os.read(descriptor, 1 << 16)):
                os.close(descriptor)
                del self._open_pipes[descriptor]
            os.write(number, chunk)  # for the logs too, in case we are killed before the end
            self.output[number] += chunk
            if len(self.output[number]) > _MAX_KEPT_BYTES:
                raise OrderFailed(
                    "invalid_result",
                    "The command wrote more than the 256 MiB that an evaluator can be given.",
                )


def _make_ready(arguments: list[str], keeps_output: bool) -> _Program:
    with blamed_on("setup_failure", f'Can\'t start "{arguments[0]}": '):
        return _Program(arguments, keeps_output)


def measure_command(command: Command, is_evaluated: bool, shared: SharedStatus) -> Measured:
    if command.directory:
        try:
            os.chdir(command.directory)
        except OSError as error:
            raise OrderFailed("setup_failure", f"Can't enter the directory: {error}") from None
    if command.prepare and (status := _make_ready(command.prepare, False).run()[0]):
        raise OrderFailed("setup_failure", f"The `prepare` command {describe_exit(status)}.")
    program = _make_ready(command.arguments, is_evaluated)
    resources = ResourceUsage([])
    shared.begin_work(Phase.EXECUTE)
    status, timing = program.run()
    shared.enter(Phase.CONVERT)
    if status < 0 or (status and not is_evaluated):
        refusal = OrderFailed(
            "implementation_crash" if status < 0 else "implementation_failure",
            f"The command {describe_exit(status)}.",
        )
        refusal.timing = timing
        raise refusal
    noise = resources.noise()
    stdout, stderr = map(bytes, program.output.values())
    result = {"exit_status": status, "stdout": stdout, "stderr": stderr}
    return Measured(timing, noise, spill.pack(values.encode_in_parts(result)))
