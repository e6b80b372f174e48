"""Starts and signals child processes through the warden, and captures their output."""

import asyncio
import contextlib
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from metewand_daemon.protocol.captures import Capture
from metewand_daemon.protocol.locations import INSIDE_VARIABLE
from metewand_daemon.supervisor.processes import warden
from metewand_worker.outcomes import describe_exit
from metewand_worker.surroundings import Surroundings

# When a machine shuts down, a worker may get its SIGTERM a moment before the supervisor does.
_SHUTDOWN_GRACE_SECONDS = 1.0
_SHUTDOWN_STATUSES = {-signal.SIGTERM, 128 + signal.SIGTERM}

_READ_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20  # as far as an unprivileged writer can grow it


class Process:
    """A child of the warden. `ended` resolves once it and all its descendants are gone."""

    def __init__(self, owner: "Spawner", name: str, pipes: Sequence[int], capture: Capture) -> None:
        self.name = name
        self.pid: int | None = None
        self.started_ns = 0
        self.started = asyncio.Event()  # once those two are known, or never will be
        self.status: int | None = None
        self.error: str | None = None  # why it could not be started
        self.errno: int | None = None
        self.capture: Capture | None = capture  # None discards the output
        self.on_output: Callable[[], None] | None = None
        self.forward: Callable[[Process, int, bytes], None] | None = None  # in place of `capture`
        self.was_killed = False
        self.ended: asyncio.Future[None] = owner.loop.create_future()
        self._owner = owner
        self._streams = {pipe: stream for stream, pipe in enumerate(pipes, 1)}
        self._poller = select.poll()  # after every task, and cheaper than a read that raises
        for pipe in pipes:
            os.set_blocking(pipe, False)
            self._poller.register(pipe, select.POLLIN)
        self._is_paused = True
        self.resume_output()

    @property
    def how_it_ended(self) -> str:
        if self.status is None:
            return f"could not be started ({self.error})"
        return describe_exit(self.status)

    def kill(self) -> None:
        if self.status is not None:
            self.finish()
        elif not self.was_killed:
            self.signal(signal.SIGKILL)
        self.was_killed = True

    def signal(self, number: int, to_all: bool = False) -> None:
        """Signals its group. `to_all` adds its other descendants, which takes a scan of /proc."""
        if not self.ended.done():
            self._owner.send({"name": self.name, "signal": number, "to_all": to_all})

    async def stop(self) -> None:
        self.kill()
        await self.gone()

    async def terminate(self, grace_seconds: float) -> None:
        """Sends SIGTERM to it and its descendants, and SIGKILL to those that outlast the grace."""
        if self.status is None:
            self.was_killed = True
            self.signal(signal.SIGTERM, to_all=True)
            await asyncio.wait([self.ended], timeout=grace_seconds)
            self.signal(signal.SIGKILL)
        await self.stop()

    async def gone(self) -> None:
        await asyncio.shield(self.ended)

    def drain(self) -> None:
        """Takes in all that was written before now, but doesn't chase a writer that goes on."""
        for pipe, _ in self._poller.poll(0):
            for _ in range(_MAX_PIPE_BYTES // _READ_BYTES):
                if self._read(pipe) < _READ_BYTES:
                    break

    def pause_output(self) -> None:
        """Stops reading, so that the process blocks once its pipes are full."""
        self._is_paused = True
        for pipe in self._streams:
            self._owner.loop.remove_reader(pipe)

    def resume_output(self) -> None:
        if self._is_paused:
            self._is_paused = False
            for pipe in self._streams:
                self._owner.loop.add_reader(pipe, self._read, pipe)

    def finish(self) -> None:
        if not self.ended.done():
            self.drain()
            for pipe in list(self._streams):
                self._close(pipe)
            self.on_output = self.forward = None
            self.started.set()
            self.ended.set_result(None)

    def _read(self, pipe: int) -> int:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self._close(pipe)
        elif self.forward:
            self.forward(self, self._streams[pipe], data)
        elif self.capture is not None:
            self.capture.write(data)
            if self.on_output:
                self.on_output()
        return len(data)

    def _close(self, pipe: int) -> None:
        del self._streams[pipe]
        self._poller.unregister(pipe)
        self._owner.loop.remove_reader(pipe)
        os.close(pipe)


class Spawner:
    """The supervisor's end of the warden's socket."""

    def __init__(
        self,
        locks: Sequence[int],
        umask: int,
        base_environment: Mapping[str, str],
        max_output_bytes: int,
        on_warden_lost: Callable[[], NoReturn],
    ) -> None:
        self.base_environment = base_environment
        self._max_output_bytes = max_output_bytes
        self.loop = asyncio.get_running_loop()
        self._umask = umask
        self._on_warden_lost = on_warden_lost
        self._running: dict[str, Process] = {}
        self._numbers = itertools.count(1)
        self._unsent: deque[tuple[dict[str, Any], Sequence[int]]] = deque()
        warden.become_subreaper()  # in case the warden is the one that is killed
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            inherited = theirs.fileno(), *locks
            self._warden = subprocess.Popen(
                [sys.executable, "-I", "-S", warden.__file__, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                cwd="/",
                env=os.environ | self._inside(None),  # for a descendant that has dropped its own
                start_new_session=True,
            )
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 19)  # for an environment
        self.loop.add_reader(self._socket, self._receive)

    def new_name(self) -> str:
        return f"p{next(self._numbers)}"

    def new_capture(self) -> Capture:
        return Capture(self._max_output_bytes)

    def spawn(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        directory: str,
        *,
        name: str | None = None,
        cpus: Sequence[int] = (),
        respects_permissions: bool = False,
        surroundings: Surroundings | None = None,
        turn_of: int | None = None,
        files: Mapping[int, int] = {},
        splits_output: bool = False,
    ) -> Process:
        """Starts a process, whose stdout and stderr share a pipe unless `files` replaces them.

        `files` maps the process's descriptors, from 0 to 3, to the caller's, which stay open.
        With `splits_output`, stderr has a pipe of its own.
        """
        name = name or self.new_name()
        others = {target: os.dup(file) for target, file in files.items()}
        output, writer = os.pipe()
        pipes = [output]
        if splits_output:
            errors, others[2] = os.pipe()
            pipes.append(errors)
        process = self._running[name] = Process(self, name, pipes, self.new_capture())
        order = {
            "name": name,
            "command": command,
            "environment": {**self.base_environment, **variables, **self._inside(turn_of)},
            "directory": directory,
            "cpus": cpus,
            "files": [*others],
            "umask": self._umask,
            "respects_permissions": respects_permissions,
        }
        if surroundings and surroundings.is_whole:
            order |= _settings_from(surroundings)
            ours = {it: value for it, value in self.base_environment.items() if "METEWAND_" in it}
            order["environment"] = {**variables, **ours, **self._inside(turn_of)}
        self.send(order, [writer, *others.values()])
        return process

    def send(self, order: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        self._unsent.append((order, descriptors))
        if len(self._unsent) == 1:
            self._flush()

    def close(self) -> None:
        """Ends every process, the warden too, and returns once they are gone."""
        self.loop.remove_reader(self._socket)
        self.loop.remove_writer(self._socket)
        self._socket.close()
        self._warden.wait()
        warden.kill_leftovers(spared=())

    def _inside(self, turn_of: int | None) -> dict[str, str]:
        """Gives the variable that tells a process's clients which daemon and command it is in."""
        daemons = self.base_environment[INSIDE_VARIABLE]
        return {INSIDE_VARIABLE: f"{daemons} job={turn_of}" if turn_of else daemons}

    def _flush(self) -> None:
        while self._unsent:
            order, descriptors = self._unsent[0]
            try:
                socket.send_fds(self._socket, [json.dumps(order).encode()], descriptors)
            except BlockingIOError:
                self.loop.add_writer(self._socket, self._flush_when_writable)
                return
            except ConnectionError:
                self._lose_warden()
            except OSError as error:
                self.loop.call_soon(self._handle, warden.refusal(order["name"], error))
            self._unsent.popleft()
            for descriptor in descriptors:
                os.close(descriptor)

    def _flush_when_writable(self) -> None:
        self.loop.remove_writer(self._socket)
        self._flush()

    def _receive(self) -> None:
        packet = b""
        with contextlib.suppress(ConnectionError):
            packet = self._socket.recv(1 << 16)
        if not packet:
            self._lose_warden()
        self._handle(json.loads(packet))

    def _lose_warden(self) -> NoReturn:
        self.close()
        self._on_warden_lost()

    def _handle(self, report: dict[str, Any]) -> None:
        if "pid" in report:
            process = self._running[report["name"]]
            process.pid, process.started_ns = report["pid"], report["started_ns"]
            process.started.set()
        elif ended := self._running.pop(report["name"], None):
            ended.status, ended.error = report.get("status"), report.get("error")
            ended.errno = report.get("errno")
            if ended.status in _SHUTDOWN_STATUSES and not ended.was_killed:
                self.loop.call_later(_SHUTDOWN_GRACE_SECONDS, ended.finish)
            else:
                ended.finish()


def _settings_from(caller: Surroundings) -> dict[str, Any]:
    """Gives the part of an order that makes a process like its caller, within the daemon's CPUs."""
    return {
        "cpus": [*os.sched_getaffinity(0).intersection(caller.cpus)],
        "umask": caller.umask,
        "ignored_signals": caller.ignored_signals,
        "limits": [caller.niceness, [*caller.limits.items()]],
    }
