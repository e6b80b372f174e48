"""Measures any program: from its start until it, and whatever it started, has ended."""

import operator
import os
import select
import signal
from contextlib import ExitStack

from msgspec.structs import replace

from metewand_worker import descendants, values
from metewand_worker.clocks import Clock
from metewand_worker.link.messages import Command, Measured
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring.command_output import Stream
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.measuring.launching import fork_waiting
from metewand_worker.measuring.resource_usage import ResourceUsage, known_wait_ns, scheduled_ns
from metewand_worker.outcomes import FailureCode, Timing, describe_exit
from metewand_worker.process_state import has_children
from metewand_worker.values import spill

# Some output is logged this often, in case a timeout kills us: never enough to fill the log's pipe.
_LOG_INTERVAL_NS, _LOG_BYTES = 200_000_000, 32 << 10
# A helper that ends with its parent, like that of `multiprocessing`, takes a moment to do so.
_LINGER_NS, _LINGER_SHARE = 20_000_000, 0.25
_STDERR_SHOWN_BYTES = 2000


def measure_command(command: Command, is_evaluated: bool, shared: SharedStatus) -> Measured:
    if command.prepare:
        run_untimed(
            Command(command.prepare, [], command.directory, surroundings=command.surroundings),
            "prepare",
        )
    _enter(command)
    with ExitStack() as closing:
        resources = ResourceUsage([])
        program = _CommandRun(command, is_evaluated, closing)
        resources.restart_window()
        shared.begin_work(Phase.EXECUTE)
        program.run()
        strays = program.wait_for_strays()
        shared.enter(Phase.CONVERT)
        noise = replace(resources.noise(), run_queue_wait_ns=program.wait_ns)
        program.collect_output()
    has_failed = program.status < 0 or (program.status and not is_evaluated)
    if has_failed and not command.ignores_status:
        crashed = program.status < 0
        failure = program.failure("implementation_crash" if crashed else "implementation_failure")
        failure.timing = program.timing
        raise failure
    if strays:
        raise OrderFailed(
            "process_left_running",
            f"The command ended with {', '.join(strays)} still running, so its time is not that of "
            "its work. Have it `wait` for what it starts, or start a server in `prepare`.",
        )
    result = {"exit_status": program.status, "stdout": program.stdout, "stderr": program.stderr}
    packed = spill.pack(values.encode_in_parts(result)) if is_evaluated else b""
    metrics = b'{"exit_status":%d}' % program.status if has_failed else b"{}"
    return Measured(program.timing, noise, packed, metrics=metrics)


def run_untimed(command: Command, role: str) -> None:
    """Runs a command that must succeed, and may leave processes running."""
    _enter(command)
    with ExitStack() as closing:
        program = _CommandRun(command, False, closing)
        program.run()
        program.collect_output()
        if program.status:
            raise program.failure("setup_failure", f"The `{role}` command")
        for pipe in program.open_pipes:  # a server that it left may go on writing to the log
            os.posix_spawnp("cat", ["cat"], {}, file_actions=[(os.POSIX_SPAWN_DUP2, pipe, 0)])


def _enter(command: Command) -> None:
    with blamed_on("setup_failure", "Can't start the command: "):
        os.chdir(command.directory or ".")
        if command.surroundings:
            command.surroundings.adopt()


class _CommandRun:
    """One run of a program, which waits for `run` before it starts."""

    def __init__(self, command: Command, keeps_output: bool, closing: ExitStack) -> None:
        self._log = bytearray()
        self._streams = [Stream(number, self._log, keeps_output, closing) for number in (1, 2)]
        self.open_pipes = {stream.reader: stream for stream in self._streams}
        # What `prepare` has left may run on, and so may whatever else appears in its group.
        self._spared = _running_children()
        self._spared_groups = set(map(os.getpgid, self._spared))
        with blamed_on("setup_failure", "Can't start the command: "):
            self._pid, self._gate = fork_waiting(command, *(it.writer for it in self._streams))
        closing.enter_context(self._gate)
        self._exits = _watch_exits(closing)
        self._poller = select.poll()
        for descriptor in (self._exits, *self.open_pipes):
            self._poller.register(descriptor, select.POLLIN)

    def run(self) -> None:
        """Starts the program, and takes its output until it ends."""
        pid, has_ended = self._pid, None
        before = scheduled_ns(pid)
        self._started = Clock.wall_ns()
        self._gate.send(b"\n")
        while not has_ended:
            if self._take_output(until=Clock.wall_ns() + _LOG_INTERVAL_NS):
                self._ended = Clock.wall_ns()
                has_ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            elif self._log:
                del self._log[: os.write(1, self._log[:_LOG_BYTES])]
        late = _own_wait_ns() - self._waited_before_poll  # for a CPU on which to see the end
        ran, waited = map(operator.sub, scheduled_ns(pid), before)
        _, status, self._usage = os.wait4(pid, 0)
        self.status = os.waitstatus_to_exitcode(status)
        self._cpu_ns = round((self._usage.ru_utime + self._usage.ru_stime) * 1e9)
        self.wait_ns = known_wait_ns(self._ended - self._started, self._cpu_ns, ran, waited + late)

    def wait_for_strays(self) -> list[str]:
        """Keeps the clock running briefly for the processes that outlive the program.

        Returns the names of those that still run. They end with this worker, as after any failure.
        """
        linger = max(_LINGER_NS, round((self._ended - self._started) * _LINGER_SHARE))
        deadline = self._ended + linger
        while strays := [
            pid
            for pid in _running_children() - self._spared
            if os.getpgid(pid) not in self._spared_groups
        ]:
            if not self._take_output(until=deadline):
                return sorted(set(map(_name_of, strays)))
            self._ended = Clock.wall_ns()
        return []

    def collect_output(self) -> None:
        """Takes the rest of the output, without chasing a writer that goes on, and logs it."""
        for stream in self._streams:
            stream.close_writer()
        for _ in range(100):
            if not self._take(self._poller.poll(0)):
                break
        self.stdout, self.stderr = (stream.finish() for stream in self._streams)
        with open(1, "wb", closefd=False) as log:
            log.write(self._log)

    @property
    def timing(self) -> Timing:
        wall, peak = self._ended - self._started, self._usage.ru_maxrss * 1024 or None
        return Timing(wall, wall, self._cpu_ns or None, peak, memory_bytes=peak)

    def failure(self, code: FailureCode, subject: str = "The command") -> OrderFailed:
        """Says how the program ended, with the end of its stderr."""
        said = self.stderr[-_STDERR_SHOWN_BYTES:].decode(errors="backslashreplace")
        message = f"{subject} {describe_exit(self.status)}."
        return OrderFailed(code, message, said if said.strip() else None)

    def _take_output(self, until: int) -> bool:
        """Takes output until a child of ours ends. Returns False if that moment comes first."""
        while (left := until - Clock.wall_ns()) > 0:
            self._waited_before_poll = _own_wait_ns()
            ready = self._poller.poll(left / 1e6)
            if ready and ready[0][0] == self._exits:
                os.read(self._exits, 4096)
                return True
            self._take(ready)
        return False

    def _take(self, ready: list[tuple[int, int]]) -> bool:
        """Reads the pipes that are ready, and tells whether there were any."""
        pipes = [pipe for pipe, _ in ready if pipe != self._exits]
        for pipe in pipes:
            if not self.open_pipes[pipe].take():
                self._poller.unregister(pipe)
                del self.open_pipes[pipe]
        return bool(pipes)


def _own_wait_ns() -> int:
    return scheduled_ns(os.getpid())[1]


def _watch_exits(closing: ExitStack) -> int:
    """Returns a pipe that becomes readable whenever a child ends."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    closing.callback(os.close, reader)
    closing.callback(os.close, writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    closing.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
    return reader


def _running_children() -> set[int]:
    return descendants.children() if has_children() else set()


def _name_of(pid: int) -> str:
    with open(f"/proc/{pid}/comm", errors="replace") as name:
        return f"`{name.read().strip()}`"
