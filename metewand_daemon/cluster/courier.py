"""One unit's journey: out through Dask, with whatever content it needs, and back to the store."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import msgspec
from distributed import KilledWorker
from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.cluster import agent
from metewand_daemon.cluster.messages import AnyAnswer, Assignment, Lacking, Measured, Piece, Unfit
from metewand_daemon.cluster.units import Unit
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.identities import attempt_id
from metewand_daemon.planning.parts import spec_for_part
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Delivery, Output, RunSetup, RunSpec
from metewand_daemon.protocol.records import Attempt
from metewand_worker.version import VERSION

_SHIPMENT_BYTES = 16 << 20
_FIRST_PATIENCE_SECONDS = 3.0
_STRANDING_CHECK_SECONDS = 2.0


class Trip(Struct, frozen=True):
    unit: Unit
    cut_offs: int  # of its blocks so far
    worker: str = ""  # that delivered it
    seconds: float | None = None  # of measuring there
    unfit: Unfit | None = None


class Courier:
    """Safe to use from a thread for each unit."""

    def __init__(
        self, home: Connection, dask: Any, job: str, spec: RunSpec, setup: RunSetup, plan: Plan
    ) -> None:
        self.present: set[str] = set()  # the workers at the last roll call
        self._home = home
        self._dask = dask
        self._job = job
        self._spec = spec
        self._setup = setup
        self._experiments = {each.name: each for each in plan.experiments}
        self._patience = _FIRST_PATIENCE_SECONDS

    def carry(self, unit: Unit, workers: list[str]) -> Trip:
        """Dask chooses among `workers`, and goes to others only if those are lost."""
        name = f"metewand-{os.urandom(8).hex()}"
        experiment = self._experiments[unit[0].experiment]
        spec = spec_for_part(self._spec, self._setup, experiment, [each.block for each in unit])
        label = f"part of job {self._job} on {os.uname().nodename}"
        message = msgspec.msgpack.encode(Assignment(VERSION, name, label, spec, self._patience))
        answer = self._ask(message, workers)
        while isinstance(answer, Lacking):
            answer = self._ship(answer) or self._ask(message, [answer.worker])
        begun = self._dask.get_metadata([name], 0)
        is_lost = answer is None or (isinstance(answer, Unfit) and answer.cause == "lost")
        cut_offs = unit[0].cut_offs + (begun if is_lost else max(begun - 1, 0))
        if not isinstance(answer, Measured):
            if answer:
                note = Output(source="the cluster", slot=None, data=f"{answer.reason}\n".encode())
                self._commit(Delivery(positions=[], records=[], outputs=[note]))
            if answer and answer.cause == "busy":
                self._patience *= 2  # or a unit might never reach the head of any queue
            return Trip(unit, cut_offs, unfit=answer)
        return Trip(unit, cut_offs, answer.worker, self._deliver(unit, answer, cut_offs))

    def _ask(self, message: bytes, workers: list[str]) -> AnyAnswer | None:
        """None if Dask won't run it any more, after losing workers."""
        task = self._dask.submit(
            agent.measure, message, workers=workers, allow_other_workers=True, pure=False
        )
        while not task.done():
            with contextlib.suppress(TimeoutError):
                task.exception(_STRANDING_CHECK_SECONDS)  # only to wait
            if self._is_stranded(task, workers):
                task.cancel()
                return None
        try:
            answer: AnyAnswer = msgspec.msgpack.decode(task.result(), type=AnyAnswer)
        except KilledWorker:
            return None
        except ImportError as error:
            raise SetupError(
                f"A Dask worker can't run metewand: {error}. Start it from an environment that "
                "has metewand-daemon."
            ) from None
        return answer

    def _is_stranded(self, task: Any, workers: list[str]) -> bool:
        """Once every worker is gone, Dask offers a task only to those that it names."""
        if not self.present.isdisjoint(workers):
            return False
        is_placed = any(task.key in keys for keys in self._dask.processing().values())
        return not (is_placed or task.done())

    def _ship(self, lacking: Lacking) -> Unfit | None:
        shipment = os.urandom(8).hex()
        for pieces in self._loads(lacking.digests):
            try:
                self._dask.run(agent.receive, pieces, shipment, workers=[lacking.worker])
            except Exception as error:  # whatever the worker raised, or Dask on losing it
                return Unfit(lacking.worker, f"Can't ship to {lacking.worker}: {error}", "lost")
        return None

    def _loads(self, digests: list[str]) -> Iterator[list[Piece]]:
        pieces, size = [], 0
        for digest in digests:
            offset, is_last = 0, False
            while not is_last:
                data = self._home.ask(requests.Download(name=digest, offset=offset), bytes)
                is_last = len(data) < requests.CHUNK_BYTES
                pieces.append((digest, offset, data, is_last))
                offset, size = offset + len(data), size + len(data)
                if size >= _SHIPMENT_BYTES:
                    yield pieces
                    pieces, size = [], 0
        if pieces:
            yield pieces

    def _deliver(self, unit: Unit, answer: Measured, retry_index: int) -> float:
        """In one commit, so that a block is in the store whole or not at all."""
        attempts = list(map(msgspec.json.Decoder(Attempt).decode, answer.records))
        if [each.slot for each in attempts] != [slot for block in unit for slot in block.slots]:
            raise SetupError(f"{answer.worker} measured other slots than it was given.")
        delivery = Delivery(
            positions=[it.position + index for it in unit for index in range(len(it.slots))],
            records=[
                msgspec.json.encode(
                    replace(it, retry_index=retry_index, id=attempt_id(it.slot, retry_index))
                )
                for it in attempts
            ],
            outputs=answer.outputs,
        )
        self._commit(delivery)
        return (attempts[-1].context.finished_at or 0) - (attempts[0].context.started_at or 0)

    def _commit(self, delivery: Delivery) -> None:
        encoded = transfer.send_value(self._home, [msgspec.msgpack.encode(delivery)])
        self._home.tell(requests.Deliver(job=self._job, delivery=encoded))
