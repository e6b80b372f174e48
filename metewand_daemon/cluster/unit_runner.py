"""Has a unit measured through Dask, sends the blobs that it needs, and checks its attempts."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import msgspec
from distributed import KilledWorker
from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.client.connection import Connection
from metewand_daemon.client.surroundings import as_bytes
from metewand_daemon.cluster import agent
from metewand_daemon.cluster.messages import (
    AnyReply,
    Assignment,
    Chunk,
    Declined,
    MeasuredUnit,
    MissingBlobs,
)
from metewand_daemon.cluster.units import Measurements, Unit
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.identities import attempt_id
from metewand_daemon.planning.parts import portable, spec_for_part
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import PASSED_ON_PREFIX
from metewand_daemon.protocol.jobs import RunSetup, RunSpec
from metewand_daemon.protocol.records import Attempt, Block
from metewand_worker.version import VERSION

_TRANSFER_BYTES = 16 << 20
_FIRST_QUEUE_TIMEOUT_SECONDS = 3.0
_TASK_CHECK_SECONDS = 2.0


class UnitResult(Struct, frozen=True):
    unit: Unit
    cut_offs: int  # of its pieces so far
    worker: str = ""  # that delivered it
    measured: Measurements | None = None
    declined: Declined | None = None


class UnitRunner:
    """Runs the units of one job. Several threads may each run one at once."""

    def __init__(
        self, daemon: Connection, dask: Any, job: str, spec: RunSpec, setup: RunSetup, plan: Plan
    ) -> None:
        self.present: set[str] = set()  # the workers that the scheduler last listed
        self._daemon = daemon
        self._dask = dask
        self._job = job
        self._spec = spec
        self._setup = setup
        self._experiments = {each.name: each for each in plan.experiments}
        self._queue_timeout = _FIRST_QUEUE_TIMEOUT_SECONDS

    def run(self, unit: Unit, workers: list[str]) -> UnitResult:
        """Runs the unit on one of `workers`, or on another if all of those are lost."""
        name = f"metewand-{os.urandom(8).hex()}"
        experiments = [self._experiments[each] for each in unit[0].experiments]
        blocks = [it.content for it in unit if isinstance(it.content, Block)]
        rounds = {it.content: it.slots for it in unit if isinstance(it.content, int)}
        spec = portable(spec_for_part(self._spec, self._setup, experiments, blocks, rounds))
        label = f"part of job {self._job} on {os.uname().nodename}"
        added = {it: os.environ[PASSED_ON_PREFIX + it] for it in spec.needs_variables}
        assignment = Assignment(VERSION, name, label, spec, self._queue_timeout, as_bytes(added))
        message = msgspec.msgpack.encode(assignment)
        reply = self._ask(message, workers)
        while isinstance(reply, MissingBlobs):
            reply = self._send_blobs(reply) or self._ask(message, [reply.worker])
        begun = self._dask.get_metadata([name], 0)
        is_lost = reply is None or (isinstance(reply, Declined) and reply.cause == "lost")
        cut_offs = unit[0].cut_offs + (begun if is_lost else max(begun - 1, 0))
        if not isinstance(reply, MeasuredUnit):
            if reply and reply.cause == "busy":
                self._queue_timeout *= 2  # or a unit might never reach the head of any queue
            return UnitResult(unit, cut_offs, declined=reply)
        return UnitResult(unit, cut_offs, reply.worker, _measurements(unit, reply, cut_offs))

    def _ask(self, message: bytes, workers: list[str]) -> AnyReply | None:
        """Submits the agent's task and gives its reply, or None if Dask lost its workers."""
        task = self._dask.submit(
            agent.measure, message, workers=workers, allow_other_workers=True, pure=False
        )
        while not task.done():
            with contextlib.suppress(TimeoutError):
                task.exception(_TASK_CHECK_SECONDS)  # only to wait
            if self._has_lost_its_workers(task, workers):
                task.cancel()
                return None
        try:
            reply: AnyReply = msgspec.msgpack.decode(task.result(), type=AnyReply)
        except KilledWorker:
            return None
        except ImportError as error:
            raise SetupError(
                f"A Dask worker can't run metewand: {error}. Start it from an environment that "
                "has metewand-daemon."
            ) from None
        return reply

    def _has_lost_its_workers(self, task: Any, workers: list[str]) -> bool:
        """Whether the task waits for workers that have left. Dask would never place it."""
        if not self.present.isdisjoint(workers):
            return False
        is_placed = any(task.key in keys for keys in self._dask.processing().values())
        return not (is_placed or task.done())

    def _send_blobs(self, missing: MissingBlobs) -> Declined | None:
        worker, transfer_id = missing.worker, os.urandom(8).hex()
        for chunks in self._read_in_batches(missing.digests):
            try:
                self._dask.run(agent.receive, chunks, transfer_id, workers=[worker])
            except Exception as error:  # whatever the worker raised, or Dask on losing it
                return Declined(worker, f"Can't send files to {worker}: {error}", "lost")
        return None

    def _read_in_batches(self, digests: list[str]) -> Iterator[list[Chunk]]:
        chunks, size = [], 0
        for digest in digests:
            offset, is_last = 0, False
            while not is_last:
                data = self._daemon.ask(requests.Download(name=digest, offset=offset), bytes)
                is_last = len(data) < requests.CHUNK_BYTES
                chunks.append((digest, offset, data, is_last))
                offset, size = offset + len(data), size + len(data)
                if size >= _TRANSFER_BYTES:
                    yield chunks
                    chunks, size = [], 0
        if chunks:
            yield chunks


def _measurements(unit: Unit, reply: MeasuredUnit, retry_index: int) -> Measurements:
    attempts = [
        replace(it, retry_index=retry_index, id=attempt_id(it.slot, retry_index))
        for it in map(msgspec.json.Decoder(Attempt).decode, reply.records)
    ]
    rest = iter(attempts)
    pieces = [list(itertools.islice(rest, len(piece.slots))) for piece in unit]
    measured = [sorted(it.slot for it in piece) for piece in pieces]
    if next(rest, None) or measured != [sorted(piece.slots) for piece in unit]:
        raise SetupError(f"{reply.worker} measured other slots than it was given.")
    seconds = (attempts[-1].context.finished_at or 0) - (attempts[0].context.started_at or 0)
    return Measurements(pieces, reply.outputs, seconds)
