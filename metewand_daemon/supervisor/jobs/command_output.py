"""Moves a running command's stdout and stderr to its log, off the loop."""

import asyncio
import contextlib
import fcntl
import os
import select
from collections.abc import Callable

from metewand_daemon.protocol.jobs import Stream
from metewand_daemon.store.logs import MAX_FRAME_BYTES, LogWriter


class OutputPipes:
    """A command's pipes. `files` has the ends that it writes to."""

    def __init__(self, is_merged: bool, closing: contextlib.AsyncExitStack) -> None:
        # It reports pipes in the order in which they were written to.
        self._ready = closing.enter_context(select.epoll())
        self._streams: dict[int, Stream] = {}
        if is_merged:
            self.files = dict.fromkeys((1, 2), self._open("both", closing))
        else:
            self.files = {1: self._open("stdout", closing), 2: self._open("stderr", closing)}

    async def record(
        self, log: LogWriter, ended: asyncio.Future[None], on_output: Callable[[bytes], None]
    ) -> None:
        """Writes the log until the command has `ended`. `on_output` gets what found no room."""
        loop, has_news = asyncio.get_running_loop(), asyncio.Event()
        ended.add_done_callback(lambda _: has_news.set())
        is_last = False
        while not is_last:
            if not ended.done():
                has_news.clear()
                loop.add_reader(self._ready, has_news.set)
                await has_news.wait()
                loop.remove_reader(self._ready)
            is_last = ended.done()
            on_output(await asyncio.to_thread(self._empty_into, log))

    def _open(self, stream: Stream, closing: contextlib.AsyncExitStack) -> int:
        reader, writer = os.pipe()
        closing.callback(os.close, reader)
        closing.callback(os.close, writer)
        with contextlib.suppress(PermissionError):  # the user's pipes have used up their quota
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, MAX_FRAME_BYTES)
        self._ready.register(reader, select.EPOLLIN)
        self._streams[reader] = stream
        return writer

    def _empty_into(self, log: LogWriter) -> bytes:
        return b"".join(
            log.write(self._streams[reader], os.read(reader, MAX_FRAME_BYTES))
            for reader, _ in self._ready.poll(0)
        )
