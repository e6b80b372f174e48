"""SQLite, kept off the loop: one thread writes in grouped commits, and another reads."""

import asyncio
import contextlib
import queue
import sqlite3
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from metewand_daemon.errors import StorageError
from metewand_daemon.store.reserve import Reserve
from metewand_daemon.store.schema import migrate

P = ParamSpec("P")
T = TypeVar("T")

Query = Callable[Concatenate[sqlite3.Connection, P], T]
_Request = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_READS_PER_GROUP = 16  # each may give a megabyte, and all are held until the group is done
_OUT_OF_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)  # a quota gives the second
_LEISURE_SECONDS = 0.004
_QUIET_SECONDS = 0.005


class Database:
    """Runs queries on the store's threads, and gives their results as futures."""

    def __init__(self, path: Path, reserve: Reserve) -> None:
        self.files = [path, *(Path(f"{path.resolve()}-{part}") for part in ("wal", "shm"))]
        self._path = path
        self._reserve = reserve
        try:
            writing = _connect(path)
            writing.execute("PRAGMA busy_timeout = 60000")  # longer than a checkpoint waits
            try:
                migrate(writing)
            except BaseException:
                writing.close()
                raise
            reading = _connect(path)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        self._writer = _Server(writing, self._commit)
        self._reader = _Server(reading, self._read, _READS_PER_GROUP)

    def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Makes a change, in the order of asking, and resolves once it is on disk."""
        return self._writer.put(query, args, kwargs)

    def write_at_leisure(
        self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Makes a change like `write`, but waits a few milliseconds to share a commit."""
        return self._writer.put(query, args, kwargs, is_urgent=False)

    def read(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        return self._reader.put(query, args, kwargs)

    async def settled(self) -> None:
        """Waits until nothing is under way, not even what the last answers have led to."""
        await asyncio.sleep(_QUIET_SECONDS)
        while self._reader.is_busy or self._writer.is_busy:
            await asyncio.sleep(_QUIET_SECONDS)
        await asyncio.sleep(_QUIET_SECONDS)

    def before_each_commit(self, check: Callable[[], None]) -> None:
        self._writer.before_each_group = check

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def abandon(self) -> None:
        """Closes the store without the changes that wait, after emptying its log into its file.

        The open files still work where their names are gone. So this saves what only a deleted log
        held, and leaves no log that would corrupt a store put in this one's place.
        """
        self._reader.close()
        with contextlib.closing(self._writer.stop()) as writing, contextlib.suppress(sqlite3.Error):
            writing.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _commit(self, connection: sqlite3.Connection, group: list[_Request]) -> list[Any]:
        try:
            connection.execute("BEGIN IMMEDIATE")
            results = [query(connection, *args, **kwargs) for _, query, args, kwargs in group]
            connection.execute("COMMIT")
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                connection.rollback()
            if len(group) > 1:  # so that one bad change fails alone
                return [self._commit(connection, [request])[0] for request in group]
            if _code_of(error) in _OUT_OF_SPACE:
                self._reserve.release_for_failures()
            return [self._explain(error)]
        return results

    def _read(self, connection: sqlite3.Connection, group: list[_Request]) -> list[Any]:
        results = []
        for future, query, args, kwargs in group:
            try:
                results.append(None if future.cancelled() else query(connection, *args, **kwargs))
            except Exception as error:
                results.append(self._explain(error))
        return results

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.Error | OSError):
            return storage_error(self._path, error)
        return error


def storage_error(path: Path, error: Exception) -> StorageError:
    if _code_of(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        advice = "It was left as it is. Restore it from a backup, or move it away to start afresh."
    elif isinstance(error, FileNotFoundError):
        advice = "Find what deletes files in the state directory, and try again."
    else:
        advice = (
            "If the disk is full, make room, with `metewand clean --older-than 30d` for example."
        )
    return StorageError(f"Can't use {path}: {getattr(error, 'strerror', None) or error}. {advice}")


def _code_of(error: Exception) -> int:
    """Gives SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    # These keep what a full disk needs for a checkpoint, and for deleting, within the reserve.
    connection.execute("PRAGMA journal_size_limit = 1500000")
    connection.execute("PRAGMA wal_autocheckpoint = 256")
    connection.execute("PRAGMA secure_delete = OFF")
    return connection


class _Server:
    """A thread that owns a connection, and serves what is waiting in groups."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        serve: Callable[[sqlite3.Connection, list[_Request]], list[Any]],
        largest_group: int = sys.maxsize,
    ) -> None:
        self.before_each_group: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        self._serve = serve
        self._largest_group = largest_group
        self._gathered: deque[_Request] = deque()
        self._groups: queue.SimpleQueue[list[_Request] | None] = queue.SimpleQueue()
        self._is_serving = self._has_urgent = False
        self._patience: asyncio.TimerHandle | None = None
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    def put(
        self,
        query: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_urgent: bool = True,
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._gathered.append((future, query, args, kwargs))
        self._has_urgent |= is_urgent
        self._plan_hand_over()
        return future

    @property
    def is_busy(self) -> bool:
        return self._is_serving or bool(self._gathered)

    def _plan_hand_over(self) -> None:
        if self._is_serving or not self._gathered:
            return
        if self._has_urgent:
            self._is_serving = True
            self._loop.call_soon(self._check_and_hand_over)  # since this turn may ask for more
        elif self._patience is None:
            self._patience = self._loop.call_later(_LEISURE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        self._patience, self._has_urgent = None, bool(self._gathered)
        self._plan_hand_over()

    def close(self) -> None:
        self._hand_over()
        self.stop().close()

    def stop(self) -> sqlite3.Connection:
        """Ends the thread after the groups that it has been given, and returns its connection."""
        self.before_each_group = lambda: None
        self._gathered.clear()
        self._groups.put(None)
        self._thread.join()
        return self._connection

    def _check_and_hand_over(self) -> None:
        self.before_each_group()
        self._hand_over()

    def _hand_over(self) -> None:
        if size := min(len(self._gathered), self._largest_group):
            self._groups.put([self._gathered.popleft() for _ in range(size)])
        self._has_urgent = bool(self._gathered)

    def _run(self) -> None:
        while group := self._groups.get():
            self._loop.call_soon_threadsafe(
                self._settle, group, self._serve(self._connection, group)
            )

    def _settle(self, group: list[_Request], results: list[Any]) -> None:
        for (future, *_), result in zip(group, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._is_serving = False
        self._plan_hand_over()
