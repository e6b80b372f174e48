"""When the daemon gives memory back."""

import asyncio
from types import SimpleNamespace

from metewand_daemon.supervisor import idleness


def test_memory_is_returned_after_a_stream_of_calls_and_not_between_them(monkeypatch):
    monkeypatch.setattr(idleness, "_DELAY_SECONDS", 0)
    queue, collected = SimpleNamespace(running=[], length=0, paused=False), asyncio.Event()
    monkeypatch.setattr(idleness.gc, "collect", collected.set)

    async def work():
        watch = idleness.IdleWatch(queue, None, None, None, None, None)
        for _ in range(100):
            queue.running = ["a call"]
            watch.note_change()
            queue.running = []
            await asyncio.sleep(0)
        assert not collected.is_set()
        await asyncio.wait_for(collected.wait(), 60)

    asyncio.run(work())
