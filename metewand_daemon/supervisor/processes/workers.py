"""Worker processes: starting one, giving it orders, and learning of its end."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import zmq
from msgspec import Struct

import metewand_worker
from metewand_daemon.supervisor.checkouts import Checkout, remove_soon
from metewand_daemon.supervisor.deadlines import Deadline
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.router import Router
from metewand_daemon.supervisor.state.directory import StateDir
from metewand_worker.link import messages, result_log, shared_status
from metewand_worker.link.messages import Order, Report, Spilled, Value
from metewand_worker.outcomes import Failure
from metewand_worker.surroundings import Surroundings
from metewand_worker.version import PROTOCOL_VERSION, VERSION

HELLO_SECONDS = 60.0
SHUTDOWN_SECONDS = 5.0
FILES_LOST = Failure("storage_failure", "Its files in the state directory were deleted.")

_PRIVATE_VARIABLES = ("HOME", "TMPDIR", "XDG_CACHE_HOME")
_BOOT_SCRIPT = str(Path(metewand_worker.__file__).with_name("boot.py"))
_LIBRARIES = os.pathsep.join(sys.path)  # with the packages that an interpreter may lack
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Report).decode


class Launch(Struct, frozen=True):
    """All that is fixed when a worker's interpreter starts."""

    python: str
    variables: tuple[tuple[str, str], ...]
    cpus: tuple[int, ...] = ()
    is_confined: bool = False  # HOME, TMPDIR and the caches are its private directory
    options: tuple[str, ...] = ()  # the interpreter's


class WorkerLost(Exception):
    """The worker ended before it answered. `kill_reason` is set if we ended it for a reason."""

    def __init__(self, how: str, kill_reason: Failure | None = None) -> None:
        super().__init__(how)
        self.how = how  # ends a sentence about the worker
        self.kill_reason = kill_reason


class Worker:
    """One worker process, which answers each order with a report."""

    def __init__(
        self, workers: "Workers", launch: Launch, splits_output: bool, caller: Surroundings | None
    ) -> None:
        self.name = workers.spawner.new_name()
        self.id = os.urandom(12).hex()  # unique across daemons too, unlike its name and pid
        self.launch = launch
        self._arguments = caller.arguments if caller else None
        self.kill_reason: Failure | None = None
        # Takes the reports of a task's exchanges, which don't answer an `ask`.
        self.on_task_report: Callable[[messages.Enqueue | messages.Finished], None] | None = None
        self.is_quitting = False
        self.has_stray_threads = False  # that its last task left running
        self.tasks_sent = 0
        self.tasks_from_pool = 0  # that it has finished
        self.began_last_task = False  # known once it has ended
        self._logged: list[bytes] | None = []  # None while its result log is open
        self._workers = workers
        self._peer = self.name.encode()
        self._checkout: Checkout | None = None
        self._root = workers.state_dir.new_path("worker")
        self._outbox = f"{self._root}/outbox"
        self._answer: asyncio.Future[Report] | None = workers.spawner.loop.create_future()
        self._hello = self._answer

        private, socket = f"{self._root}/home", str(workers.state_dir.worker_socket)
        for directory in (self._root, private, self._outbox):
            os.mkdir(directory)
        watch = workers.state_dir.watcher.watch
        # The first is only for its start: after that, `private` is for user code to do with.
        self.watches = [watch([private, socket]), watch([self._outbox])]
        confinement = dict.fromkeys(_PRIVATE_VARIABLES if launch.is_confined else (), private)
        self._status = shared_status.create(self._root)
        interpreter = launch.python, *launch.options, "-P", "-u"
        owner = "pool" if splits_output else "run"
        self.process = workers.spawner.spawn(
            [*interpreter, _BOOT_SCRIPT, socket, self.name, self._outbox, owner, _LIBRARIES],
            confinement | dict(launch.variables),
            private,
            name=self.name,
            cpus=launch.cpus,
            respects_permissions=launch.is_confined,
            surroundings=caller,
            files={3: self._status},
            splits_output=splits_output,
        )
        self._cleaned_up: asyncio.Future[None] | None = None
        self.process.ended.add_done_callback(self._clean_up)

    async def greet(self, timeout: float | None) -> None:
        seconds = timeout or HELLO_SECONDS
        late = Failure("phase_timeout", f"The worker did not start within {seconds:g} s (`hello`).")
        timer = Deadline(seconds, lambda: self.kill_with(late))
        try:
            hello = await self._hello
            del self.watches[:1]
            await self.process.started.wait()  # the warden's word may come after the worker's
        except WorkerLost as lost:
            raise WorkerLost(f"{lost.how}{self._last_words()}", lost.kill_reason) from None
        finally:
            timer.cancel()
        if hello != messages.Greeting(PROTOCOL_VERSION, VERSION):
            version = getattr(hello, "version", "unknown")
            message = (
                f"The daemon is metewand {VERSION}, but its workers are now {version}. "
                "It was upgraded while it ran: restart it."
            )
            self.kill_with(Failure("protocol_error", message))
            await self.gone()
            raise WorkerLost("is of another version", self.kill_reason)

    async def install(
        self,
        checkout: Checkout | None,
        importable: Sequence[str] = (),
        pools: Sequence[str] = (),
        is_local: bool = False,
        directory: str | None = None,
    ) -> None:
        self._checkout = checkout  # whose files stay for as long as it is held
        if checkout:
            self.watches.append(await checkout.make())
        sources, path = (checkout.sources, str(checkout.path)) if checkout else (None, "")
        bytecode = str(self._workers.state_dir.bytecode)
        order = messages.Install(
            sources, path, bytecode, [*importable], [*pools], self._arguments, is_local, directory
        )
        if isinstance(report := await self.ask(order), messages.Failed):
            raise WorkerLost("could not be set up", report.failure)

    def tell(self, order: Order) -> None:
        if not self.process.was_killed:  # or it might begin the order before the signal arrives
            self._workers.router.send(self._peer, _encode(order))

    def ask(self, order: Order) -> asyncio.Future[Report]:
        """Sends an order. Resolves with the report, or with WorkerLost if the process ends."""
        answer: asyncio.Future[Report] = self._workers.spawner.loop.create_future()
        if self.process.ended.done():
            answer.set_exception(WorkerLost(self.process.how_it_ended, self.kill_reason))
        else:
            self._answer = answer
            self.tell(order)
        return answer

    def receive(self, frame: zmq.Frame | None) -> None:
        if self.process.was_killed:
            return
        try:
            report = _decode(b"" if frame is None else frame.buffer)
        except msgspec.DecodeError:
            report = None
        if self.on_task_report and isinstance(report, messages.Finished | messages.Enqueue):
            self.on_task_report(report)
        elif report is not None and self._answer:
            answer, self._answer = self._answer, None
            self.process.drain()
            if not answer.cancelled():
                answer.set_result(report)
        else:
            self.kill_with(Failure("protocol_error", "The worker sent something out of turn."))

    def claim(self, value: Value, is_disposable: bool) -> Value:
        """Moves a large value out of the worker's directory. Its file is the caller's from now."""
        if isinstance(value, bytes):
            return value
        path = str(self._workers.state_dir.new_path("value"))
        with contextlib.suppress(FileNotFoundError):  # which whoever reads it will report
            os.rename(f"{self._outbox}/{os.path.basename(value.path)}", path)
        return Spilled(path, is_disposable)

    def read_status(self) -> shared_status.WorkerStatus:
        return shared_status.read(self._status)

    def open_result_log(self) -> None:
        """Prepares for an order with a batch of calls."""
        self._logged = []
        if self._cleaned_up is None:
            self._logged = None
            result_log.reopen(self._status)

    def close_result_log(self) -> list[bytes]:
        """Ends its batch with the current call, and returns the results of those before that."""
        if self._logged is None:
            self._logged = result_log.close(self._status)
            self._workers.state_dir.watcher.catch_up()
            self.process.drain()  # what they wrote comes before their results
        return self._logged

    def kill_with(self, kill_reason: Failure) -> None:
        self.kill_reason = self.kill_reason or kill_reason
        self.process.kill()

    async def quit(self, timeout: float | None) -> None:
        """Asks it to exit, and kills it if its `atexit` handlers take too long."""
        self.is_quitting = True
        self.tell(messages.Quit())
        timer = Deadline(timeout or SHUTDOWN_SECONDS, self.process.kill)
        await self.gone()
        timer.cancel()

    async def gone(self) -> None:
        """Waits until its processes and its files are gone."""
        await self.process.gone()
        await asyncio.shield(self._clean_up())

    def _last_words(self) -> str:
        capture = self.process.capture
        said = capture.text()[-2000:] if capture else ""
        if "Unknown option: -P" in said:
            return f": {self.launch.python} is older than Python 3.11"
        return f". {self.launch.python} said: {said.rstrip('.')}" if said else ""

    def _clean_up(self, _: object = None) -> asyncio.Future[None]:
        if self._cleaned_up is None:
            self._workers.state_dir.watcher.catch_up()  # a deletion may be why it has ended
            self.watches = []
            self.began_last_task = self.read_status().tasks_started >= self.tasks_sent
            self.close_result_log()
            os.close(self._status)
            del self._workers.by_peer[self._peer]
            self._checkout = self.on_task_report = None
            if self._answer and not self._answer.done():
                self._answer.set_exception(WorkerLost(self.process.how_it_ended, self.kill_reason))
                self._answer.exception()  # whoever asked may have been cancelled
            self._cleaned_up = remove_soon(self._root)
        return self._cleaned_up


class Workers:
    """Starts workers, and passes each message on their socket to its sender's `Worker`."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        state_dir: StateDir,
        spawner: Spawner,
    ) -> None:
        self.state_dir = state_dir
        self.spawner = spawner
        self.new_capture = spawner.new_capture
        self.by_peer: dict[bytes, Worker] = {}
        self.router = Router(context, self._receive)
        self.losses = 0  # how many were killed because their files had gone
        socket = state_dir.worker_socket
        state_dir.kept.keep(socket, lambda: self.router.bind_path(socket, 0o600))
        state_dir.watcher.listeners.append(self._kill_those_without_files)

    def start(
        self, launch: Launch, splits_output: bool = False, caller: Surroundings | None = None
    ) -> Worker:
        self.state_dir.watcher.catch_up()
        worker = Worker(self, launch, splits_output, caller)
        self.by_peer[worker.name.encode()] = worker
        return worker

    def _receive(self, peer: bytes, frame: zmq.Frame | None) -> None:
        self.state_dir.watcher.catch_up()
        if worker := self.by_peer.get(peer):
            worker.receive(frame)

    def _kill_those_without_files(self) -> None:
        """Kills them unheard, since code can get a wrong result from the files that are left."""
        for worker in list(self.by_peer.values()):
            if not worker.kill_reason and any(watch.is_lost for watch in worker.watches):
                worker.kill_with(FILES_LOST)
                self.losses += 1


def discard(value: object) -> None:
    """Frees a claimed value."""
    if isinstance(value, Spilled):
        remove_soon(value.path)
