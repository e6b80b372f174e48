"""A run on its way to the daemon."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.client import transfer
from metewand_daemon.client.commits import commit_of
from metewand_daemon.client.connection import Connection
from metewand_daemon.protocol.jobs import Cluster, Gate, RunSpec
from metewand_daemon.protocol.run_request import RunRequest


class Bundle(Struct):
    """A run as it was at one moment, not yet sent anywhere."""

    spec: RunSpec
    contents: dict[str, bytes | Path]  # sources and data files, by digest

    def upload(self, connection: Connection) -> RunSpec:
        transfer.store_blobs(connection, self.contents)
        # Only a daemon of the caller's own user is given their whole environment.
        return self.spec if connection.is_own_user else replace(self.spec, needs_surroundings=False)

    def as_requested(
        self, request: RunRequest, commit: str | None, added: Sequence[str] = ()
    ) -> "Bundle":
        """Adds the request's budget, cluster and gate. `commit` is what `against` names."""
        place = request.manifest or next(iter(request.suites), request.directory)
        snapshots = [code.sources for code in self.spec.implementations.values()]
        sources = (it for each in (*snapshots, *self.spec.snapshots.values()) for it in each.files)
        own = commit_of(place, request.revision, sources)
        spec = replace(self.spec, budget=request.budget, commit=own)
        if request.against and commit:
            gate = Gate(
                revision=request.against,
                commit=commit,
                added=list(added),
                threshold=request.fail_if_slower,
                memory_threshold=request.fail_if_bigger,
            )
            spec = replace(spec, gate=gate)
        if request.cluster is not None:
            settings = {name: it for name, it in os.environ.items() if name.startswith("DASK_")}
            spec = replace(spec, cluster=Cluster(address=request.cluster, variables=settings))
        return replace(self, spec=spec)
