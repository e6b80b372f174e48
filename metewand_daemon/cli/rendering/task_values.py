"""Reads a task's arguments from the command line, and prints its value."""

import json
import sys
from typing import Any

from metewand_daemon.errors import UsageError
from metewand_worker.values import to_jsonable


def parse_argument(word: str) -> Any:
    try:
        return json.loads(word, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        if word.startswith("--"):
            raise UsageError(f"No such option: {word}. See `metewand submit --help`.") from None
        raise UsageError(
            f"The argument {word[:60]} is not JSON. Text needs its double quotes, and the shell "
            "needs single quotes around those, as in '\"text\"'."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise UsageError("An argument has an object with one key twice, so a value would be lost.")
    return entries


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def as_json(value: Any) -> Any:
    """Returns the value's JSON form, in which an integer of any size stays a number."""
    sys.set_int_max_str_digits(0)
    return to_jsonable(value, any_integer=True)
