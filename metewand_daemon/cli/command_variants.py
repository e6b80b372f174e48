"""Expands the commands of `time` over their parameters, as hyperfine does."""

import itertools
import math
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from metewand_daemon.analysis.units import format_count
from metewand_daemon.errors import UsageError

_MOST_COMMANDS = 1000


class Variant(NamedTuple):
    """One command with a value for each parameter. Its other lines may be empty."""

    name: str
    command: str
    prepare: str
    setup: str
    cleanup: str


def read_parameters(
    lists: Sequence[Sequence[str]], scans: Sequence[Sequence[str]], step: str | None
) -> dict[str, list[str]]:
    """Gives each parameter's values, from the words that follow -L and -P."""
    if any(len(it) != 2 for it in lists) or any(len(it) != 3 for it in scans):
        raise UsageError("Write -L VAR A,B or -P VAR MIN MAX, with spaces between the words.")
    if step is not None and not scans:
        raise UsageError("--parameter-step-size needs --parameter-scan.")
    pairs = [(name, _split(values)) for name, values in lists]
    pairs += [(name, _scan(low, high, step)) for name, low, high in scans]
    if len(parameters := dict(pairs)) < len(pairs):
        raise UsageError("Two parameters have the same name. Rename one.")
    return parameters


def expand(
    commands: Sequence[str],
    parameters: dict[str, list[str]],
    names: Sequence[str],
    prepares: Sequence[str],
    setup: str,
    cleanup: str,
) -> list[Variant]:
    """Lists each command for each choice of values. The commands vary fastest."""
    count = len(commands) * math.prod(map(len, parameters.values()))
    if count > _MOST_COMMANDS:
        raise UsageError(f"That makes {count:,} commands, past the limit of {_MOST_COMMANDS:,}.")
    if parameters and len(names) in (1, len(commands)):
        names = [*names] * (count // len(names))
    if len(names) > count:
        raise UsageError(
            f"There are {len(names)} names, and only {format_count(count, 'command')}."
        )
    if len(prepares) not in (0, 1, len(commands), count):
        raise UsageError(f"Give --prepare once for all commands, or once for each of the {count}.")

    variants: list[Variant] = []
    for *values, command in itertools.product(*reversed(parameters.values()), commands):
        chosen, place = dict(zip(parameters, reversed(values), strict=True)), len(variants)
        unseen = ", ".join(
            f"{key} = {it}" for key, it in chosen.items() if f"{{{key}}}" not in command
        )
        name = names[place] if place < len(names) else command + (unseen and f" ({unseen})")
        prepare = prepares[place % len(prepares)] if prepares else ""
        lines = name, command, prepare, setup, cleanup
        variants.append(Variant(*(_fill_in(line, chosen) for line in lines)))
    return variants


def _fill_in(line: str, values: dict[str, str]) -> str:
    return re.sub(r"\{([^{}]*)\}", lambda it: values.get(it[1], it[0]), line)


def _split(values: str) -> list[str]:
    r"""Splits at commas, where `\,` is a comma and `\\` a backslash."""
    marked = re.sub(r"\\([,\\])|,", lambda it: it[1] or "\0", values)
    return marked.split("\0")


def _scan(*words: str | None) -> list[str]:
    try:
        low, high, step = (Decimal(word or 1) for word in words)
    except InvalidOperation:
        low = high = step = Decimal("NaN")
    if not all(it.is_finite() and abs(it.adjusted()) < 100 for it in (low, high, step)):
        raise UsageError("--parameter-scan takes a name and two numbers, and its step is a number.")
    if words[2] is None and (low != int(low) or high != int(high)):
        raise UsageError("A scan between fractions needs its step: add --parameter-step-size.")
    if step <= 0 or high < low:
        raise UsageError("A scan goes from its lower number up, in steps above 0.")
    if (high - low) / step >= _MOST_COMMANDS:
        raise UsageError(f"The scan has more than the {_MOST_COMMANDS:,} values allowed.")
    later = (low + step * number for number in range(1, int((high - low) / step) + 1))
    return [f"{value:f}" for value in (low, *later)]
