"""Prints what a job wrote: as it is for a pipe or a file that asks for that, and else as text."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import STDERR, STDOUT, one_line, printable, say, write
from metewand_daemon.client import Job
from metewand_daemon.errors import LimitExceeded, UsageError
from metewand_daemon.protocol import jobs

# Where each of a command's streams goes. Those that are not named are left out.
Routes = Mapping[jobs.Stream, int]
AS_IN_A_SHELL: Routes = {"stdout": STDOUT, "stderr": STDERR, "both": STDOUT}


def stream_output(
    job: Job, output: OutputFormat, follow: bool, routes: Routes | None = None
) -> list[dict[str, Any]]:
    """Prints the job's output, or for `--output json` returns it, to go in the result.

    With `routes`, a pipe or a file gets the exact bytes. Without, all is text on stdout.
    """
    is_run = job.info().kind in ("run", "check", "profile")
    pieces = job.output(follow)
    if routes:
        pieces = _route(job, pieces, routes, output.is_human)
    kept, writer, unfinished_line = [], None, None
    for piece, text in _texts(pieces):
        entry = {"source": piece.source, "slot": piece.slot, "stream": piece.stream, "text": text}
        if output.is_human:
            if is_run and writer != (piece.source, piece.slot):
                say("\n" * bool(unfinished_line) + f"── {one_line(piece.source)}")
            descriptor = routes[piece.stream] if routes and piece.stream else STDOUT
            write(printable(text).encode(), descriptor)
            writer = piece.source, piece.slot
            unfinished_line = None if text.endswith("\n") else descriptor
        elif output is OutputFormat.json:
            kept.append(entry)
        else:
            output.events([{"event": "output", **entry}])
    if unfinished_line:
        write(b"\n", unfinished_line)
    return kept


def _route(
    job: Job, pieces: Iterable[jobs.Output], routes: Routes, may_write: bool
) -> Iterator[jobs.Output]:
    """Writes the pieces that go to a pipe or a file, and yields those to be shown as text."""
    exact = {it for it in routes.values() if may_write and not os.isatty(it)}
    has_begun = False
    for piece in pieces:
        if piece.stream is None and has_begun and exact:
            raise LimitExceeded(
                f"The output is cut here, since job {job.id} wrote more than the daemon's "
                f"`max_log_size`. `metewand logs {job.id}` also shows its end. Raise that "
                "setting, or have the command write to a file."
            )
        if (piece.stream or "both") == "both" and "both" not in routes:
            raise UsageError(f"Job {job.id} has stdout and stderr as one. Leave out --stream.")
        has_begun = True
        if (descriptor := routes.get(piece.stream or "both")) in exact:
            write(piece.data, descriptor)
        elif descriptor:
            yield piece


def _texts(pieces: Iterable[jobs.Output]) -> Iterator[tuple[jobs.Output, str]]:
    """Decodes each stream, where a character or a CRLF may be split between two pieces."""
    last: dict[jobs.Stream | None, tuple[jobs.Output, io.IncrementalNewlineDecoder]] = {}
    for piece in pieces:
        if piece.stream not in last:
            utf8 = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            last[piece.stream] = piece, io.IncrementalNewlineDecoder(utf8, translate=True)
        before, decoder = last[piece.stream]
        is_new_writer = (before.source, before.slot) != (piece.source, piece.slot)
        if is_new_writer and (rest := decoder.decode(b"", final=True)):
            yield before, rest
        last[piece.stream] = piece, decoder
        if text := decoder.decode(piece.data):
            yield piece, text
    for piece, decoder in last.values():
        if rest := decoder.decode(b"", final=True):
            yield piece, rest
