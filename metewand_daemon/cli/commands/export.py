"""`metewand export`."""

import codecs
import io
import os
import tempfile
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TextIO, cast

import msgspec
from typer import Option

from metewand_daemon.analysis.export import write_csv
from metewand_daemon.analysis.units import format_count
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.options import LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import find_run
from metewand_daemon.cli.rendering.output import OutputFormat, escape_controls
from metewand_daemon.client import Client, Job
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.records import Attempt

_OTHER_FORMATS = (
    *("tsv", "xls", "xlsx", "ods", "parquet", "feather", "arrow", "h5", "pkl", "db", "sqlite"),
    *("xml", "yaml", "yml", "toml", "md", "tex", "html", "pdf", "gz", "bz2", "xz", "zst", "zip"),
)


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


def export(
    id: LatestRunArgument = None,
    format: Annotated[
        Format | None, Option(help="By default, csv for a FILE.csv, and otherwise jsonl.")
    ] = None,
    destination: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="By default, stdout.")
    ] = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Print a run's measurements, as JSON lines or CSV."""
    format = format or _format_of(destination or Path())
    write = _write_jsonl if format is Format.jsonl else _write_csv
    with Client() as client:
        job = find_run(client, id)
        result: dict[str, Any] = {"job": job.id, "state": job.state, "format": format}
        if destination and destination != Path("-"):
            with replacing(destination) as file:
                count = write(job, file)
            place = terminal.one_line(str(destination))
            output.result(
                result | {"attempts": count, "destination": place},
                f"Wrote {format_count(count, 'attempt')} of job {job.id} to {place}.",
            )
        elif output.is_human and not os.isatty(terminal.STDOUT):
            with open(terminal.STDOUT, "wb", closefd=False) as stdout:
                write(job, stdout)
        else:
            result["attempts"] = write(job, content := io.BytesIO())
            _show(content.getvalue(), format, result, output)
    return 0


def _format_of(destination: Path) -> Format:
    suffix = destination.suffix.lower().removeprefix(".")
    if suffix in _OTHER_FORMATS:
        raise UsageError(f"`export` writes no .{suffix}. Name a .jsonl or .csv, or add --format.")
    return Format.csv if suffix == "csv" else Format.jsonl


def _show(content: bytes, format: Format, result: dict[str, Any], output: OutputFormat) -> None:
    if output.is_human:
        terminal.write(terminal.printable(content.decode().replace("\r\n", "\n")).encode())
    elif format is Format.csv:
        output.result(result | {"csv": content.decode()})
    else:
        output.result(result | {"records": list(map(msgspec.Raw, content.splitlines()))})


def _write_jsonl(job: Job, file: BinaryIO) -> int:
    count = 0
    for record in job.records():
        file.write(escape_controls(record) + b"\n")
        count += 1
    return count


def _write_csv(job: Job, file: BinaryIO) -> int:
    # The records are read twice, and a running job would have more of them the second time.
    with tempfile.TemporaryFile() as spool:
        count = _write_jsonl(job, spool)

        def attempts() -> Iterator[Attempt]:
            spool.seek(0)
            return map(msgspec.json.Decoder(Attempt).decode, spool)

        write_csv(attempts, cast(TextIO, codecs.getwriter("utf-8")(file)))
    return count
