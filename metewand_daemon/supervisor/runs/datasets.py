"""What a run settles before scheduling: its interpreters, its datasets and its loop counts."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from metewand_daemon.errors import SetupError
from metewand_daemon.planning.plan import Candidate
from metewand_daemon.protocol.jobs import BuiltDataset, Installed
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.store.outputs import KeptOutput
from metewand_daemon.supervisor import checkouts
from metewand_daemon.supervisor.runs.prepared_run import dataset_dir, function_of
from metewand_daemon.supervisor.runs.worker_group import Crew, StepFailed
from metewand_worker import values
from metewand_worker.link import messages
from metewand_worker.loading.sources import File
from metewand_worker.outcomes import Failure


async def describe_environments(crew: Crew) -> dict[str, Installed]:
    described = {}
    for name, python in crew.blueprint.pythons.items():
        try:
            worker = await crew.hire(crew.blueprint.launch(name), None, crew.site.new_capture())
            report = await crew.ask(worker, messages.Describe(), "hello", "setup_failure")
        except StepFailed as failed:
            raise _set_up_failure(f'The environment "{name}" does not work', failed) from None
        assert isinstance(report, messages.Description)
        described[name] = Installed(path=python, python=report.python, packages=report.packages)
        await crew.dismiss([worker])
    return described


def changes_between(before: Mapping[str, Installed], now: Mapping[str, Installed]) -> list[str]:
    changes = []
    for name, old in before.items():
        new = now[name]
        if old.python != new.python:
            changes.append(f"{new.path} was Python {old.python} and is {new.python}")
        for package in sorted(old.packages | new.packages):
            was, is_now = (each.packages.get(package, "absent") for each in (old, new))
            if was != is_now:
                changes.append(f"{package} was {was} and is {is_now}")
    return list(dict.fromkeys(changes))


class DatasetBuilder:
    def __init__(self, crew: Crew, pins: Pins, outputs: list[KeptOutput]) -> None:
        """What generators write is added to `outputs`, even if they fail."""
        self._crew = crew
        self._blobs = crew.site.blobs
        self._pins = pins
        self._outputs = outputs

    async def build_for(self, candidate: Candidate) -> BuiltDataset:
        return await self.build(
            candidate.dataset,
            candidate.dataset_configuration,
            candidate.parameters.dataset,
            candidate.dataset_seed.value,
        )

    async def build(
        self, name: str, configuration: str, parameters: dict[str, object], seed: int
    ) -> BuiltDataset:
        """Each in a new process, so that no dataset depends on which were built before it."""
        crew = self._crew
        directory = dataset_dir(crew, configuration)
        files = crew.blueprint.spec.dataset_files.get(name, {})
        await crew.in_thread(checkouts.lay_out, files, directory, self._blobs)
        data: messages.Value = values.encode(None)
        if crew.blueprint.manifest.datasets[name].function:
            context = messages.ContextFields(parameters, {}, seed, {}, str(directory))
            data = await self._generate(name, context)
            files = await crew.in_thread(_store_files, directory, self._blobs, self._pins)
        await crew.in_thread(checkouts.seal, directory)
        if isinstance(data, bytes):
            digest = await asyncio.to_thread(self._blobs.add_bytes, data, self._pins)
        else:
            digest = await asyncio.to_thread(self._blobs.take, Path(data.path), self._pins)
        return BuiltDataset(data=digest, files=files)

    async def restore(self, configuration: str, built: BuiltDataset) -> None:
        directory = dataset_dir(self._crew, configuration)
        await self._crew.in_thread(checkouts.lay_out, built.files, directory, self._blobs)
        await self._crew.in_thread(checkouts.seal, directory)

    async def _generate(self, name: str, context: messages.ContextFields) -> messages.Value:
        crew, capture = self._crew, self._crew.site.new_capture()
        launch = crew.blueprint.launch(crew.blueprint.manifest.datasets[name].environment)
        # Or else data that was drawn from a set of strings would be new in every run.
        variables = {"PYTHONHASHSEED": "0"} | dict(launch.variables)
        launch = replace(launch, variables=tuple(variables.items()))
        code = crew.blueprint.spec.generators[name]
        try:
            worker = await crew.hire(launch, code, capture)
            order = messages.Materialize(function_of(code), context)
            report = await crew.ask(worker, order, "materialize", "setup_failure")
            assert isinstance(report, messages.Built)
            data = worker.claim(report.data, is_disposable=False)
            await crew.dismiss([worker])
        except StepFailed as failed:
            given = f" with {context.parameters}" if context.parameters else ""
            raise _set_up_failure(f'The dataset "{name}"{given} was not built', failed) from None
        finally:
            if capture.size:
                self._outputs.append(capture.kept(f"dataset {name}"))
        return data


def _set_up_failure(what: str, failed: StepFailed) -> StepFailed:
    cause = failed.failure
    return StepFailed(Failure("setup_failure", f"{what}: {cause.message}", cause.traceback))


def _store_files(directory: Path, blobs: Blobs, pins: Pins) -> dict[str, File]:
    """Leaves the directory as a resumed run would lay it out: no links, no empty directories."""
    files = {}
    for parent, directories, names in os.walk(directory, topdown=False):
        for path in sorted(Path(parent, name) for name in directories + names):
            if path.is_dir() and not path.is_symlink():
                if not os.listdir(path):
                    path.rmdir()
                continue
            name = str(path.relative_to(directory))
            if not path.is_file() or not name.isprintable():
                raise SetupError(
                    f"The generator left {name!r} in dataset_dir, which can hold only directories "
                    "and files with printable names."
                )
            file = File(blobs.add_copy(path, pins), bool(path.stat().st_mode & 0o100))
            files[name] = file
            if path.is_symlink() or path.stat().st_nlink > 1:
                path.unlink()
                checkouts.lay_out({name: file}, directory, blobs)
            path.chmod(0o500 if file.executable else 0o400)
    return dict(sorted(files.items()))
