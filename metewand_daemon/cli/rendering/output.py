"""Prints results as `--output` asks: as text for people, or as envelopes for programs."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import msgspec

from metewand_daemon.cli.rendering.terminal import say, write

SCHEMA_VERSION = 1

_encode = msgspec.json.Encoder().encode
_RAW_CONTROL = re.compile(rb"\x7f|\xc2[\x80-\x9f]")  # JSON allows these, and terminals obey them


class OutputFormat(StrEnum):
    human = "human"
    json = "json"
    jsonl = "jsonl"

    @property
    def is_human(self) -> bool:
        return self is OutputFormat.human

    def result(self, data: Any, sentence: str | None = None) -> None:
        """Prints `data` for programs, or `sentence` for people. The caller prints any table."""
        if not self.is_human:
            _write_envelopes("result", [data])
        elif sentence is not None:
            say(sentence, wrap=True)

    def events(self, events: Iterable[Any]) -> None:
        if self is OutputFormat.jsonl:
            _write_envelopes("event", events)

    def diagnostic(self, data: Any) -> None:
        if not self.is_human:
            _write_envelopes("diagnostic", [data])


def escape_controls(json: bytes) -> bytes:
    return _RAW_CONTROL.sub(lambda match: b"\\u%04x" % match[0][-1], json)


def _write_envelopes(kind: str, items: Iterable[Any]) -> None:
    lines = b"".join(
        _encode({"schema_version": SCHEMA_VERSION, "kind": kind, "data": data}) + b"\n"
        for data in items
    )
    write(escape_controls(lines))
