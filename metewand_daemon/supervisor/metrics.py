"""The pools' gauges, for Prometheus."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.overview import PoolGauges

_GAUGES = {
    "size": "Workers alive.",
    "active": "Workers busy.",
    "queue_depth": "Children that wait for a worker.",
    "queue_capacity_remaining": "Room for more children; -1 if the queue is unbounded.",
}
_COUNTERS = {
    "completed_tasks": "Tasks that the pool gave to a free worker, and that have ended.",
    "caller_run_fallbacks": "Tasks that ran in their caller because the queue was full.",
    "reclaimed": "Queued tasks that a waiter ran itself.",
    "refused_to_nest": "Tasks that ran in their caller because its pool refuses to nest.",
}


class _Collector:
    def __init__(self, read: Callable[[], Sequence[PoolGauges]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        pools = self._read()
        for name, meaning in (_GAUGES | _COUNTERS).items():
            kind = GaugeMetricFamily if name in _GAUGES else CounterMetricFamily
            family = kind(f"metewand_pool_{name}", meaning, labels=["pool"])
            for pool in pools:
                family.add_metric([pool.name], getattr(pool, name))
            yield family


async def serve_metrics(
    host: str, port: int, read: Callable[[], Sequence[PoolGauges]]
) -> asyncio.Server:
    """On the loop, since the library's own server wakes twice a second to look around."""
    registry = CollectorRegistry()
    registry.register(_Collector(read))

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        failures = (OSError, TimeoutError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
        with contextlib.closing(writer), contextlib.suppress(*failures):
            async with asyncio.timeout(5):
                request = await reader.readuntil(b"\r\n\r\n")
                if request.startswith((b"GET /metrics ", b"GET /metrics?")):
                    status, body = b"200 OK", generate_latest(registry)
                else:
                    status, body = b"404 Not Found", b"Ask for /metrics.\n"
                writer.write(
                    b"HTTP/1.0 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                    b"Content-Length: %d\r\n\r\n%s" % (status, len(body), body)
                )
                await writer.drain()

    try:
        return await asyncio.start_server(answer, None if host == "*" else host.strip("[]"), port)
    except OSError as error:
        raise SetupError(f"metrics: can't listen on {host}:{port}: {error}") from None
