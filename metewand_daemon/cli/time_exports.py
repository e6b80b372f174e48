"""Writes the files of `time --export-markdown`, `--export-csv` and `--export-json`."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO, cast

import msgspec

from metewand_daemon.analysis.export import write_csv
from metewand_daemon.analysis.markdown import render_markdown
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.rendering.job_status import distinct_failures, job_result
from metewand_daemon.cli.rendering.output import escape_controls
from metewand_daemon.client import Job
from metewand_daemon.protocol.jobs import JobInfo


def write_exports(job: Job, info: JobInfo, paths: Mapping[str, Path | None]) -> None:
    """Writes an ended run in each format that has a path."""
    verdicts = job.verdicts(wait=False)
    if path := paths["markdown"]:
        with replacing(path) as file:
            file.write(render_markdown(verdicts).encode())
    if path := paths["csv"]:
        with replacing(path) as file:
            write_csv(job.attempts, cast(TextIO, codecs.getwriter("utf-8")(file)))
    if path := paths["json"]:
        result = job_result(info, distinct_failures(job, info)) | verdicts.as_dict()
        result["records"] = [*map(msgspec.Raw, job.records())]
        with replacing(path) as file:
            file.write(escape_controls(msgspec.json.encode(result)) + b"\n")
