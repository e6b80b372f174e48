"""The daemon's named pools: their workers' lives, and their gauges."""

import asyncio
from typing import cast

from metewand_daemon.dispatch import pool_model
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.overview import PoolGauges
from metewand_daemon.supervisor.pools.driver import PoolDriver, TaskTree
from metewand_daemon.supervisor.pools.runtimes import WorkerKey
from metewand_daemon.supervisor.processes.workers import Worker, WorkerLost
from metewand_daemon.supervisor.site import Site
from metewand_worker.outcomes import Failure


class Farm:
    def __init__(self, site: Site) -> None:
        self.queue = JobQueue(site.config.pools)
        self.pools = Pools(site.config.pools, self.queue)
        self.driver = PoolDriver(self.pools, self._hire)
        self._site = site

    def require_pool(self, name: str) -> None:
        if name not in self.pools.pools:
            known = ", ".join(self.pools.pools)
            raise UsageError(f'The daemon has no pool "{name[:80]}". It has: {known}.')

    def dispatch(self) -> None:
        self.pools.queue_changed()
        self.driver.act()

    def fail(self, tree: TaskTree, failure: Failure) -> None:
        self.pools.fail(tree, failure)
        self.driver.act()

    def start_clock(self, tree: TaskTree, timeout: float | None) -> None:
        if limit := self._site.time_limit(timeout):
            seconds, failure = limit
            loop = asyncio.get_running_loop()
            tree.clock = loop.call_later(seconds, self._time_out, tree, failure)

    def _time_out(self, tree: TaskTree, failure: Failure) -> None:
        running = dict.fromkeys(worker.stack[-1].name for worker in tree.workers if worker.stack)
        message = f"{failure.message} It was running {', '.join(running)}."
        self.fail(tree, Failure(failure.code, message))

    def gauges(self) -> list[PoolGauges]:
        return [
            PoolGauges(
                name=name,
                size=len(pool.workers),
                active=sum(worker.state == "busy" for worker in pool.workers),
                queue_depth=pool.children.length,
                queue_capacity_remaining=-1
                if pool.settings.queue is None
                else max(pool.settings.queue - pool.children.length, 0),
                completed_tasks=pool.completed,
                caller_run_fallbacks=pool.fallbacks,
                reclaimed=pool.reclaimed,
                refused_to_nest=pool.refused_to_nest,
                max_size=pool.settings.size,
                queued_jobs=self.queue.waiting_in(name),
            )
            for name, pool in self.pools.pools.items()
        ]

    def _hire(self, place: pool_model.PoolWorker) -> None:
        worker_key = cast(WorkerKey, place.runtime)
        try:
            worker = self._site.workers.start(worker_key.launch, self._site.new_capture())
        except OSError as error:
            how = f"got no directory. {self._site.explain(error)}"
            asyncio.get_running_loop().call_soon(self._report_gone, place, how, False)
            return
        self.driver.attach(place, worker)
        self._site.spawn(self._attend(place, worker, worker_key))

    async def _attend(
        self, place: pool_model.PoolWorker, worker: Worker, worker_key: WorkerKey
    ) -> None:
        how = None
        try:
            await worker.greet(None)
            await worker.install(worker_key.checkout, pools=list(self.pools.pools))
        except WorkerLost as lost:
            how = f"was stopped. {lost.kill_reason.message}" if lost.kill_reason else lost.how
        except OSError as error:
            how = f"got no sources. {self._site.explain(error)}"
            worker.process.kill()
        else:
            worker.process.capture = None
            self.pools.worker_ready(place)
            self.driver.act()
        await worker.process.gone()
        del self.driver.workers[place]
        if worker.kill_reason and not how:
            how = f"was stopped ({worker.kill_reason.message.rstrip('.')})"
        self._report_gone(place, how or worker.process.how_it_ended, worker.began_last_task)

    def _report_gone(self, place: pool_model.PoolWorker, how: str, had_begun: bool) -> None:
        self.pools.worker_gone(place, how, had_begun)
        self.driver.act()
