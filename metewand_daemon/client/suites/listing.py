"""Lists the benchmarks that a request selects, by asking each suite's tool in a new process."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from metewand_daemon.analysis.units import format_count
from metewand_daemon.client import forks
from metewand_daemon.client.sides import Side
from metewand_daemon.client.suites.discovery import Found
from metewand_daemon.client.suites.keywords import matcher
from metewand_daemon.errors import SetupError, UsageError
from metewand_daemon.planning.declarations import compose
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.suite import Suite
from metewand_worker.outcomes import describe_exit
from metewand_worker.suites.model import Benchmark, Listing, Query


class SelectedSuite(NamedTuple):
    """A suite, cut down to the files of the benchmarks that are wanted."""

    suite: Suite
    benchmarks: dict[str, Benchmark]  # by their names in the run


def select(suites: Sequence[Found], request: RunRequest, side: Side) -> list[SelectedSuite]:
    """Lists the suites on one side, and refuses a request that would measure nothing."""
    listings = [_list(it, request, side) for it in suites]
    uses = Counter(it.name for listing in listings for it in listing.benchmarks)
    is_wanted = matcher(request.keyword or "")
    selections = []
    for found, listing in zip(suites, listings, strict=True):
        chosen = {}
        for it in listing.benchmarks:
            file = os.path.relpath(it.file, side.root)
            words = f"{os.path.basename(file)}::{it.name}"
            if found.suite.kind == "pytest" or is_wanted(words):
                name = f"{file}::{it.name}" if uses[it.name] > 1 else it.name
                timeout = found.timeout if it.timeout is None else it.timeout
                chosen[_one_line(name)] = replace(it, timeout=timeout)
        if chosen:
            files = tuple(dict.fromkeys(it.file for it in chosen.values()))
            selections.append(
                SelectedSuite(replace(found.suite, root=listing.root, paths=files), chosen)
            )
    _require_some(request, listings, bool(selections))
    return selections


def _require_some(request: RunRequest, listings: list[Listing], has_selected: bool) -> None:
    shown = {path: os.path.relpath(path, request.directory) for path in request.suites}
    count = sum(len(it.benchmarks) + it.deselected for it in listings)
    skipped = sum(it.skipped for it in listings)
    if request.keyword and count and not has_selected:
        raise UsageError(
            f'-k "{request.keyword}" selects none of the {format_count(count, "benchmark")} in '
            f"{', '.join(shown.values())} that would run. `metewand plan` without -k lists them."
        )
    if skipped and not has_selected:
        raise UsageError(f"Every benchmark in {', '.join(shown.values())} is skipped.")
    files = {Path(it.file) for listing in listings for it in listing.benchmarks}
    places = {str(place) for file in files for place in (file, *file.parents)}
    for path, name in shown.items():
        may_be_left_out = has_selected and (request.keyword or skipped)
        if path.partition("::")[0] not in places and not may_be_left_out:
            raise UsageError(
                f"{name} has no benchmarks: no test with the `benchmark` fixture or marker, no asv "
                "function such as `time_parse`, and no script with a pyperf `Runner`."
            )


def _list(found: Found, request: RunRequest, side: Side) -> Listing:
    suite, top = found.suite, side.locate(side.root)

    def in_user_terms(text: str) -> str:
        return side.root + text[len(top) :] if f"{text}/".startswith(f"{top}/") else text

    located = Suite(
        suite.kind,
        side.locate(suite.directory),
        suite.root and side.locate(suite.root),
        tuple(map(side.locate, suite.paths)),
    )
    listing = _ask(Query(located, request.keyword, not request.against, tuple(found.files)), side)
    if listing.error:
        if suite.kind == "pytest" and listing.error.rstrip().endswith("No module named 'pytest'"):
            raise SetupError(
                f"The suite needs pytest, which {side.python} doesn't have. Install it there, or "
                "name the project's interpreter with --python."
            )
        place = os.path.relpath(suite.root or suite.paths[0], request.directory)
        said = listing.error.replace(f"{top}/", f"{side.root}/").strip()
        raise SetupError(f"{suite.kind} can't collect {place}:\n{said}")
    benchmarks = [replace(it, file=in_user_terms(it.file)) for it in listing.benchmarks]
    return replace(listing, root=in_user_terms(listing.root), benchmarks=benchmarks)


def _ask(query: Query, side: Side) -> Listing:
    with tempfile.TemporaryDirectory(prefix="metewand-listing-") as scratch:
        (question := Path(scratch, "query")).write_bytes(json.encode(query))
        answer, output = Path(scratch, "listing"), Path(scratch, "output")
        directory = query.suite.directory
        with output.open("wb") as file, forks.no_fork:
            process = subprocess.Popen(
                side.command("metewand_worker.suites.listing", str(question), str(answer)),
                cwd=directory if os.path.isdir(directory) else side.locate(side.root),
                env={**os.environ, **side.variables, "PYTHONDONTWRITEBYTECODE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        status = process.wait()
        if answer.exists():
            return json.decode(answer.read_bytes(), type=Listing)
        said = output.read_text(errors="replace")[-8000:].strip()
        return Listing("", [], error=said or f"Python {describe_exit(status)}.")


def _one_line(name: str) -> str:
    return compose(re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda it: repr(it[0])[1:-1], name))
