"""Turns a request for a bisection or a history into what the daemon needs to carry it out."""

import hashlib
import os
import sys

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.analysis.search.graph import CommitGraph
from metewand_daemon.client import transfer
from metewand_daemon.client.commit_ranges import read_range
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.connector import Connector
from metewand_daemon.client.frozen_runs import FrozenRun, freeze
from metewand_daemon.client.git import repository_around
from metewand_daemon.client.submitting import SpecMaker
from metewand_daemon.client.suites.discovery import with_suites
from metewand_daemon.errors import UsageError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.protocol.jobs import SearchKind, SearchSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_daemon.quantities import parse_percent


class SearchAssignment(Struct, frozen=True, kw_only=True):
    """All that a search's coordinator is told."""

    run: FrozenRun
    graph: CommitGraph
    threshold: float
    revisions: list[str]  # of a history: those to choose its `points` from
    points: int | None
    notes: list[str]


def bundle_search(
    kind: SearchKind,
    commits: str,
    request: RunRequest,
    threshold: str,
    daemon: Connector,
    tags: bool,
    points: int | None,
) -> SpecMaker:
    """Checks a search, and fixes its commits and its benchmarks as they are now."""
    if daemon.address.is_remote:
        raise UsageError(
            f"`{kind}` reads the repository at every step, so its daemon must be on this machine. "
            "Clone the repository on the daemon's, and run it there. From here, `run --against` "
            "compares two revisions."
        )
    if request.against is not None:
        raise UsageError(f"`{kind}` chooses the revisions to compare, so leave out `against`.")
    if points is not None and (tags or points < 2):
        raise UsageError("Give either --tags, or --points with a number from 2.")
    share = _threshold(threshold)
    request = with_suites(request)
    place = (request.manifest or next(iter(request.suites), request.directory)).partition("::")[0]
    if (root := repository_around(os.path.realpath(place))) is None:
        raise UsageError(f"`{kind}` needs a git repository, and {place} is in none.")
    graph, notes = read_range(root, commits, may_be_open=kind == "history")
    revisions = graph.main_line()
    if tags and len(revisions := [name for name, it in graph.commits.items() if it.tags]) < 2:
        raise UsageError(f"{commits} has fewer than two tagged commits. Try --points 20.")
    run, contents = freeze(
        replace(request, repetitions=request.repetitions or "auto"), graph.start, daemon.connect
    )
    assignment = SearchAssignment(
        run=run, graph=graph, threshold=share, revisions=revisions, points=points, notes=notes
    )
    encoded = msgspec.msgpack.encode(assignment)
    digest = hashlib.sha256(encoded).hexdigest()
    spec = SearchSpec(
        kind=kind,
        title=os.fsencode(f"{commits} {decode_manifest(run.spec.manifest).name}").decode(
            errors="replace"
        ),
        python=sys.executable,
        directory=run.tree.root,
        assignment=digest,
        files=sorted(contents),
    )

    def upload(connection: Connection) -> list[SearchSpec]:
        transfer.store_blobs(connection, contents | {digest: encoded})
        return [spec]

    return upload


def _threshold(text: str) -> float:
    try:
        if share := parse_percent(str(text)):
            return share
    except ValueError as error:
        raise UsageError(f"--threshold: {error}.") from None
    raise UsageError("--threshold is 0%, and no measurement can rule out a change so small.")
