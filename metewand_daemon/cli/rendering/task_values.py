"""A task's arguments and value, where only text or JSON can stand."""

import base64
import json
import math
import sys
from typing import Any

from metewand_daemon.errors import UsageError


def parse_argument(word: str) -> Any:
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        if word.startswith("--"):
            raise UsageError(f"No such option: {word}. See `metewand submit --help`.") from None
        raise UsageError(
            f"The argument {word[:60]} is not JSON. Text needs its double quotes, and the shell "
            "needs single quotes around those, as in '\"text\"'."
        ) from None


def as_text(value: Any) -> str:
    sys.set_int_max_str_digits(0)
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def as_json(value: Any) -> Any:
    """The nearest that JSON has. docs/cli.md lists what changes."""
    match value:
        case _ if hasattr(value, "tocoo"):
            sparse = value.tocoo()
            indices = getattr(sparse, "coords", None) or (sparse.row, sparse.col)
            return as_json({"shape": sparse.shape, "indices": indices, "values": sparse.data})
        case _ if hasattr(value, "tolist"):
            plain = value.tolist()  # a long double has no Python form, and gives itself
            return str(value) if type(plain) is type(value) else as_json(plain)
        case None | bool():
            return value
        case int():
            sys.set_int_max_str_digits(0)
            return value
        case float() if math.isfinite(value):
            return value
        case str():
            return value.encode(errors="backslashreplace").decode()
        case bytes():
            return base64.b64encode(value).decode()
        case list() | tuple():
            return [as_json(item) for item in value]
        case dict():
            return _entries(value)
    return str(value)


def _entries(entries: dict[Any, Any]) -> Any:
    pairs = [[as_json(key), as_json(item)] for key, item in entries.items()]
    named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs  # 1 and "1" must both survive
