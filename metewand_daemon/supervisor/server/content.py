"""The requests that move content: blobs, parcels and runtimes."""

import asyncio

from metewand_daemon.protocol import requests
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.supervisor.pools.callers import Callers
from metewand_daemon.supervisor.pools.runtimes import Runtimes
from metewand_daemon.supervisor.server.sessions import Session


class Content:
    def __init__(self, blobs: Blobs, runtimes: Runtimes, callers: Callers) -> None:
        self._blobs = blobs
        self._runtimes = runtimes
        self._callers = callers

    async def find_missing(self, session: Session, request: requests.FindMissing) -> list[str]:
        async with session.threads:
            return await asyncio.to_thread(self._blobs.missing, request.digests, session.pins)

    async def put_blobs(self, session: Session, request: requests.PutBlobs) -> list[str]:
        async with session.threads:
            return await asyncio.to_thread(self._blobs.add_all, request.contents, session.pins)

    async def upload(self, session: Session, request: requests.Upload) -> None:
        await session.transfers.write(request.name, request.offset, request.data)

    async def keep_parcel(self, session: Session, request: requests.KeepParcel) -> str:
        async with session.threads:
            path = session.transfers.take(request.parcel)
            return await asyncio.to_thread(self._blobs.take, path, session.pins)

    async def download(self, session: Session, request: requests.Download) -> bytes:
        async with session.threads:
            return await session.transfers.read(request.name, request.offset)

    async def discard(self, session: Session, request: requests.Discard) -> None:
        session.transfers.discard(request.name)

    async def register_runtime(self, session: Session, request: requests.RegisterRuntime) -> str:
        async with session.threads:
            runtime = await self._runtimes.register(request.runtime)
        caller = session.caller(self._callers, request.surroundings)
        name = f"{runtime.name}-{caller.file.name}" if request.surroundings else runtime.name
        session.runtimes[name] = runtime, caller
        return name
