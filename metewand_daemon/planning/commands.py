"""Finds and fills in the placeholders in a command's words."""

import json
import re
from collections.abc import Mapping
from typing import Any

BUILT_IN = ("dataset_dir", "source_dir", "seed", "seed32")

# Other braces stay as they are, so an awk program or some JSON needs no escaping.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")


def placeholders(word: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(word) if match[2]]


def escape(word: str) -> str:
    """Doubles the braces that `fill_in` would take for a placeholder."""
    return re.sub(r"(?<!\$)\{[A-Za-z_][\w-]*\}", r"{\g<0>}", word)


def fill_in(word: str, values: Mapping[str, Any]) -> str:
    """Replaces `{name}` by its value, as JSON unless it is text, and `{{name}}` by `{name}`."""

    def spell(match: re.Match[str]) -> str:
        if match[1]:
            return f"{{{match[1]}}}"
        value = values.get(match[2], "")  # an optional parameter may have none
        return value if isinstance(value, str) else json.dumps(value)

    return _PLACEHOLDER.sub(spell, word)
