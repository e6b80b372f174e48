"""A run that is set up here and measured on other machines.

It has this machine to itself only for its set-up. Then it lets go, and a coordinator process
(`metewand_daemon.cluster`) ships its blocks out and delivers their attempts back.
"""

import asyncio
import sys

import msgspec

from metewand_daemon.errors import DaemonUnavailable, SetupError, UsageError
from metewand_daemon.protocol.jobs import Cluster, Delivery
from metewand_daemon.protocol.records import Attempt
from metewand_daemon.store import runs
from metewand_daemon.store.jobs import Ending
from metewand_daemon.store.outputs import KeptOutput
from metewand_daemon.store.runs import AttemptRow
from metewand_daemon.supervisor.processes.spawner import Process
from metewand_daemon.supervisor.site import Site
from metewand_worker.outcomes import Failure


class Coordination:
    def __init__(self, site: Site, job: int) -> None:
        self.has_delivered = False
        self._site = site
        self._job = job
        self._capture = site.new_capture()
        self._process: Process | None = None

    async def run(self, cluster: Cluster) -> Ending | None:
        """None once every attempt has been delivered."""
        site = self._site
        await site.database.write(runs.begin_dispatch, self._job)
        process = self._process = site.processes.spawn(
            site.processes.new_name(),
            [sys.executable, "-P", "-m", "metewand_daemon.cluster", str(self._job)],
            site.workers.base_environment | cluster.variables,
            "/",
            self._capture,
        )
        await process.gone()
        if process.status == 0:
            return None
        said = self._capture.kept("").since().decode(errors="replace")
        if process.status in (SetupError.exit_status, DaemonUnavailable.exit_status):
            failure = Failure("setup_failure", said.rpartition("\nerror: ")[2].strip()[-4000:])
        else:
            failure = Failure("interrupted", f"The run's coordinator {process.how_it_ended}.")
        return Ending("interrupted", failure)

    async def deliver(self, encoded: bytes) -> None:
        try:
            delivery = msgspec.msgpack.decode(encoded, type=Delivery)
            rows = await asyncio.to_thread(_rows_of, delivery)
        except (ValueError, msgspec.DecodeError) as error:
            raise UsageError(f"This is not a delivery of attempts: {error}") from None
        kept = [
            KeptOutput(it.source, it.slot, len(it.data), it.data, b"") for it in delivery.outputs
        ]
        await self._site.database.write(runs.add_batch, self._job, rows, kept)
        self.has_delivered |= bool(rows)
        self._site.version += 1

    async def wind_up(self) -> list[KeptOutput]:
        if self._process:
            self._process.kill()
            await self._process.gone()
        return [self._capture.kept("the cluster's coordinator")] if self._capture.size else []


def _rows_of(delivery: Delivery) -> list[AttemptRow]:
    rows = []
    for position, record in zip(delivery.positions, delivery.records, strict=True):
        attempt = msgspec.json.decode(record, type=Attempt)
        lane = attempt.context.concurrency.lane_index if attempt.context.concurrency else 0
        code = attempt.failure.code if attempt.failure else None
        names = attempt.slot, attempt.experiment, attempt.implementation
        rows.append(AttemptRow(position, lane, *names, code, record))
    return rows
