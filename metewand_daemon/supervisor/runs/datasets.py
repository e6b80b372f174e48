"""Builds a run's datasets, and lays out their files for its workers."""

import asyncio
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from msgspec.structs import replace

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import BuiltDataset
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.supervisor import checkouts
from metewand_daemon.supervisor.runs.planned_run import PlannedRun
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup
from metewand_worker import directories, values
from metewand_worker.link import messages
from metewand_worker.loading.sources import File

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Datasets:
    """Each file is copied out of the store once, however many configurations have it.

    That copy is moved from one generator's directory to the next for as long as none changes it.
    For measuring, when nothing may be written, the configurations get hard links to it.
    """

    def __init__(
        self, root: Path, blobs: Blobs, workers: WorkerGroup, outputs: list[KeptOutput]
    ) -> None:
        """What generators write is added to `outputs`, even if they fail."""
        self._root = root
        self._blobs = blobs
        self._workers = workers
        self._outputs = outputs
        self._pins = Pins()
        self._idle: dict[tuple[str, File], Path] = {}  # copies that no directory has now
        self._laid_out: dict[tuple[str, File], Path] = {}
        self._file_work: asyncio.Future[Any] | None = None

    def directory_of(self, configuration: str) -> Path:
        return self._root / configuration[-24:]

    def data_of(self, built: BuiltDataset) -> messages.Value:
        return messages.Spilled(str(self._blobs.path(built.data)))

    async def build(
        self, run: PlannedRun, name: str, configuration: str, parameters: dict[str, Any], seed: int
    ) -> BuiltDataset:
        """Builds one configuration, in a new process, so that none depends on those before it."""
        files = run.spec.dataset_files.get(name, {})
        data: messages.Value = values.encode(None)
        if run.manifest.datasets[name].function:
            directory = self.directory_of(configuration)
            given = await self._in_thread(self._fill, directory, files)
            context = messages.ContextFields(parameters, {}, seed, {}, str(directory))
            data = await self._generate(run, name, context)
            files = await self._in_thread(self._collect, directory, given)
        if isinstance(data, bytes):
            digest = await self._in_thread(self._blobs.add_bytes, data, self._pins)
        else:
            digest = await self._in_thread(self._blobs.take, Path(data.path), self._pins)
        return BuiltDataset(data=digest, files=files)

    async def lay_out(self, datasets: Mapping[str, BuiltDataset]) -> None:
        """Makes each configuration's read-only directory."""
        for configuration, built in datasets.items():
            await self._in_thread(self._publish, self.directory_of(configuration), built)

    async def close(self) -> None:
        if self._file_work:
            await asyncio.gather(self._file_work, return_exceptions=True)
        self._pins.digests.clear()
        await checkouts.remove_soon(self._root)

    async def _in_thread(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Does file work that `close` waits for, since a thread can't be cancelled."""
        self._file_work = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
        result: T = await asyncio.shield(self._file_work)
        return result

    async def _generate(
        self, run: PlannedRun, name: str, context: messages.ContextFields
    ) -> messages.Value:
        workers, code = self._workers, run.spec.generators[name]
        launch, capture = run.launch(run.manifest.datasets[name].environment), workers.new_capture()
        # Or else data that was drawn from a set of strings would be new in every run.
        variables = {"PYTHONHASHSEED": "0"} | dict(launch.variables)
        launch = replace(launch, variables=tuple(variables.items()))
        assert code.function
        try:
            worker = await workers.start(launch, code, capture)
            order = messages.Materialize(code.function, context)
            report = await workers.ask(worker, order, "materialize", "setup_failure")
            assert isinstance(report, messages.Built)
            data = worker.claim(report.data, is_disposable=False)
            await workers.quit([worker])
        except StepFailed as failed:
            given = f" with {context.parameters}" if context.parameters else ""
            raise failed.in_set_up(f'The dataset "{name}"{given} was not built') from None
        finally:
            capture.keep_in(self._outputs, f"dataset {name}")
        return data

    def _fill(self, directory: Path, files: Mapping[str, File]) -> dict[tuple[int, ...], File]:
        """Puts the files in a directory, and gives them by their signatures."""
        directory.mkdir(parents=True)
        for name, file in files.items():
            (target := directory / name).parent.mkdir(parents=True, exist_ok=True)
            if copy := self._idle.pop((name, file), None):
                copy.rename(target)
            elif copy := self._laid_out.get((name, file)):
                target.hardlink_to(copy)
            else:
                checkouts.lay_out({name: file}, directory, self._blobs)
        return {_signature(directory / name): file for name, file in files.items()}

    def _publish(self, directory: Path, built: BuiltDataset) -> None:
        self._fill(directory, files := built.files)
        self._laid_out |= {(name, file): directory / name for name, file in files.items()}
        checkouts.seal(directory)
        paths = (directory / name for name in files)
        self._workers.rely_on([self._blobs.path(built.data), directory, *paths])

    def _collect(self, directory: Path, given: Mapping[tuple[int, ...], File]) -> dict[str, File]:
        """Stores what a generator has left, and removes its directory."""
        directory.stat()  # or `walk` would take one that has gone for an empty one
        files = {}
        for parent, inner, names in os.walk(directory):
            os.chmod(parent, 0o700)
            links = [name for name in inner if Path(parent, name).is_symlink()]
            for path in (Path(parent, name) for name in links + names):
                name = str(path.relative_to(directory))
                if not path.is_file() or not name.isprintable():
                    raise SetupError(
                        f"The generator left {name!r} in dataset_dir, which can hold only "
                        "directories and files with printable names."
                    )
                files[name] = given.get(_signature(path)) or File(
                    self._blobs.add_copy(path, self._pins), bool(path.stat().st_mode & 0o100)
                )
        for name, file in files.items():
            path = directory / name
            if (
                not path.is_symlink()
                and path.stat().st_nlink == 1
                and (name, file) not in self._idle
            ):
                path.chmod(0o500 if file.executable else 0o400)
                self._idle[name, file] = path.rename(self._root / os.urandom(8).hex())
        directories.remove(str(directory))
        return dict(sorted(files.items()))


def _signature(path: Path) -> tuple[int, ...]:
    """Gives numbers that change whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
