"""Who asked for a piece of work, and the surroundings that it gets from them.

Surroundings hold secrets, so they stay out of SQLite and the blobs. Jobs with equal ones share a
private file, which lets them survive a restart and is deleted with the last of them.
"""

import asyncio
import contextlib
import os
import weakref
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import quote

import msgspec

from metewand_daemon.errors import StorageError, UsageError
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import JobSpec, RunSpec
from metewand_daemon.store.blobs import sync
from metewand_daemon.supervisor import path_checks
from metewand_worker.surroundings import Surroundings

Program = tuple[str, str]  # a user, and one run of one of their programs

_NOT_WHOLE = (
    "It needs its caller's whole environment, which is never kept, and which only the "
    "daemon's own user can give again. Start a new run."
)


class Caller:
    """A user, with the surroundings of one of their programs."""

    def __init__(self, callers: "Callers", user: str, surroundings: Surroundings) -> None:
        self.user = user
        self.surroundings = surroundings
        self.program: Program = user, surroundings.program
        self.file = callers.directory / os.urandom(12).hex()
        self.added = _as_text(surroundings.added)
        self._inherited = _as_text(surroundings.variables)
        self._callers = callers
        self._holders = 0
        self._stored: asyncio.Future[None] | None = None
        self._known = self._inherited | self.added
        path_checks.check_variables(self._known)
        self.home: dict[str, str] = {}  # the variable, for another user than the daemon's
        if user != callers.own_user:
            home = callers.homes / quote(user, safe="")
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.home["HOME"] = str(home)

    def variables(self, public: dict[str, str]) -> dict[str, str]:
        """Gives the variables of a task or a command. `public` are those stored with it."""
        return variables_or_own(self._inherited | public) | self.home | self.added

    def named(self, names: list[str]) -> dict[str, str]:
        """Gives the variables that a job was submitted with by name, which it can't do without."""
        if missing := [name for name in names if name not in self._known]:
            options = " ".join(f"--env {name[:80]}=..." for name in missing)
            raise UsageError(f"The job needs variables that are never kept. Add {options}.")
        return {name: self._known[name] for name in names}

    def __enter__(self) -> Self:
        self.hold()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def hold(self) -> None:
        """Counts a job, or a submission under way, as using the file and the program's workers."""
        self._holders += 1
        self._callers.hold(self.program)

    def release(self) -> None:
        self._holders -= 1
        if not self._holders and self._stored:
            self._stored = None
            with contextlib.suppress(OSError):  # the next daemon tries again
                self.file.unlink()
        self._callers.release(self.program)

    async def store_for(self, spec: JobSpec) -> str | None:
        """Puts the surroundings on disk if the job needs them, and gives their file's name."""
        self.named(spec.needs_variables)
        if isinstance(spec, RunSpec):
            if spec.needs_surroundings and not self.surroundings.is_whole:
                raise UsageError(_NOT_WHOLE)
            if not (spec.needs_surroundings or spec.needs_variables):
                return None
        self._stored = self._stored or asyncio.ensure_future(asyncio.to_thread(self._write))
        await self._stored
        return self.file.name

    def take_over(self, file: Path) -> None:
        """Makes the last daemon's file this caller's own."""
        self.file, self._stored = file, asyncio.get_running_loop().create_future()
        self._stored.set_result(None)

    def _write(self) -> None:
        self._callers.mend_files()
        self.file.write_bytes(msgspec.msgpack.encode(self.surroundings))
        sync(self.file)
        sync(self.file.parent)


class Callers:
    """Gives each request its `Caller`, and says when a program has no session or job left."""

    def __init__(
        self,
        directory: Path,
        homes: Path,
        mend_files: Callable[[], None],
        on_end: Callable[[Program], None],
    ) -> None:
        self.directory = directory
        self.homes = homes
        self.mend_files = mend_files  # which makes a lost directory again, or ends the daemon
        self.own_user = path_checks.user_name(os.geteuid())
        self._on_end = on_end
        self._holders = Counter[Program]()
        self._known: weakref.WeakValueDictionary[object, Caller] = weakref.WeakValueDictionary()

    def of(self, user: str, surroundings: Surroundings) -> Caller:
        key = user, msgspec.msgpack.encode(surroundings)
        return self._known.get(key) or self._known.setdefault(key, Caller(self, user, surroundings))

    def recover(self, user: str, name: str | None) -> Caller:
        """Gives the caller of a job that the last daemon left queued."""
        if name is None:
            return self.of(user, Surroundings())
        if (caller := self._known.get(name)) is None:
            file = self.directory / name
            try:
                surroundings = msgspec.msgpack.decode(file.read_bytes(), type=Surroundings)
            except (OSError, msgspec.DecodeError):
                raise StorageError(f"Its environment, {file}, is lost. Submit it again.") from None
            caller = self._known[name] = Caller(self, user, surroundings)
            caller.take_over(file)
        return caller

    def delete_unrecovered(self) -> None:
        for name in os.listdir(self.directory):
            if name not in self._known:
                (self.directory / name).unlink()

    def hold(self, program: Program) -> None:
        self._holders[program] += 1

    def release(self, program: Program) -> None:
        self._holders[program] -= 1
        if not self._holders[program]:
            del self._holders[program]
            self._on_end(program)


def variables_or_own(variables: dict[str, str]) -> dict[str, str]:
    """Gives the client's variables, or the daemon's if it sent none, as a remote one does."""
    return variables or allowed_variables(is_remote=False)


def _as_text(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
