"""The daemon's configuration: where it is found, and what it may say."""

import os
import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from metewand_daemon.cpus import read_cpus
from metewand_daemon.dispatch.pool_model import PoolSettings
from metewand_daemon.errors import ConfigurationError
from metewand_daemon.protocol import locations
from metewand_daemon.protocol.keys import parse_key
from metewand_daemon.protocol.requests import MIN_MESSAGE_BYTES
from metewand_daemon.quantities import parse_duration, parse_size

T = TypeVar("T")
Positive = Annotated[int, Meta(ge=1)]
_Quantity = str | int  # a bare number gets as far as the error that asks for its unit

_MAX_FILE_CHARACTERS = 1_000_000
_HOST_AND_PORT = re.compile(r"(?:tcp://)?(?:(\[[0-9a-fA-F:]+\]|[\w.*-]*):)?([0-9]{1,5})")


class _PoolTable(Struct):
    size: Annotated[int, Meta(ge=1, le=4096)] | None = None
    queue: Positive | Literal["unbounded"] = 1024
    saturation: Literal["caller_runs", "none"] | None = None  # None is the one that fits `queue`
    nesting: Literal["reclaim", "refuse"] = "reclaim"
    reuse: Literal["program", "user"] = "program"
    idle_time: _Quantity = "2 min"


class _RemoteTable(Struct):
    listen: str | int
    allowed_clients: list[str]


class _File(Struct):
    access: Literal["user", "group"] = "user"
    metrics: str | int | None = None
    idle_exit: _Quantity = "5 min"
    max_job_time: _Quantity | None = None
    max_executor_workers: Positive = 4096
    max_queued_jobs: Positive = 1_000_000
    max_message_size: _Quantity = "64 MiB"
    max_snapshot_size: _Quantity = "256 MiB"
    max_output_size: _Quantity = "1 MiB"
    max_log_size: _Quantity = "4 GiB"
    on_finish: list[str] = []
    on_finish_timeout: _Quantity = "30 s"
    pools: dict[str, Any] = {}
    remote: dict[str, Any] | None = None


class Remote(Struct, frozen=True):
    host: str
    port: int
    allowed_clients: frozenset[bytes]


class Config(Struct, frozen=True, kw_only=True):
    state_dir: Path
    extra_socket: Path | None  # besides the one in the state directory
    is_shared_with_group: bool
    metrics: tuple[str, int] | None
    idle_exit: float
    max_job_time: float | None
    max_executor_workers: int
    max_queued_jobs: int
    max_message_bytes: int
    max_snapshot_bytes: int
    max_output_bytes: int
    max_log_bytes: int
    on_finish: list[str]
    on_finish_timeout: float
    pools: dict[str, PoolSettings]
    remote: Remote | None


def load_config(path: Path | None) -> Config:
    state_dir = locations.chosen_state_dir() or locations.user_state_dir()
    is_system = state_dir == locations.SYSTEM_STATE_DIR
    usual = locations.SYSTEM_CONFIG if is_system else locations.user_config_dir() / "config.toml"
    path = path or next(filter(os.path.exists, (state_dir / "config.toml", usual)), None)
    try:
        return _interpret(_read(path) if path else {}, state_dir)
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise ConfigurationError(f"can't read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError("the file is not UTF-8. Save it as UTF-8.") from None
    if len(text) > _MAX_FILE_CHARACTERS:
        raise ConfigurationError(f"the file is past {_MAX_FILE_CHARACTERS:,} characters.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        quote = ""
        if place := re.search(r"at line (\d+)", str(error)):  # escaped, to show what is invisible
            quote = ": " + ascii(text.split("\n")[int(place[1]) - 1][:100])
        raise ConfigurationError(f"this is not valid TOML: {error}{quote}") from None


def _interpret(document: dict[str, Any], state_dir: Path) -> Config:
    file = _table(document, _File, "")
    socket = os.environ.get("METEWAND_SOCKET")
    address = locations.socket_address(socket) if socket else None
    job_time = file.max_job_time
    return Config(
        state_dir=state_dir,
        extra_socket=Path(address.socket) if address and not address.is_remote else None,
        is_shared_with_group=file.access == "group",
        metrics=None if file.metrics is None else _host_and_port(str(file.metrics), "metrics"),
        idle_exit=_duration(file.idle_exit, "idle_exit"),
        max_job_time=None if job_time is None else _duration(job_time, "max_job_time"),
        max_executor_workers=file.max_executor_workers,
        max_queued_jobs=file.max_queued_jobs,
        max_message_bytes=_size(file.max_message_size, "max_message_size", MIN_MESSAGE_BYTES),
        max_snapshot_bytes=_size(file.max_snapshot_size, "max_snapshot_size", 1),
        max_output_bytes=_size(file.max_output_size, "max_output_size", 1024, 256 << 20),
        max_log_bytes=_size(file.max_log_size, "max_log_size", 1024),
        on_finish=file.on_finish,
        on_finish_timeout=_duration(file.on_finish_timeout, "on_finish_timeout"),
        pools={name: _pool(name, table) for name, table in {"default": {}, **file.pools}.items()},
        remote=None if file.remote is None else _remote(file.remote),
    )


def _table(table: object, kind: type[T], place: str) -> T:
    """Converts one key at a time, so that an error names the key as it is written."""
    if not isinstance(table, dict):
        raise ConfigurationError(f"{place} must be a table, which starts with [{place}].")
    fields = {field.name: field for field in msgspec.structs.fields(kind)}  # type: ignore[arg-type]
    prefix = f"{place}." if place else ""
    for key, value in table.items():
        if key not in fields:
            raise ConfigurationError(f'unknown key "{prefix}{key}". {_advice(key, list(fields))}')
        try:
            msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError:
            raise ConfigurationError(
                f"{prefix}{key} can't be {value!r}. It takes {_describe(fields[key].type)}."
            ) from None
    for field in fields.values():
        if field.required and field.name not in table:
            raise ConfigurationError(f'[{place}] lacks the key "{field.name}".')
    return msgspec.convert(table, kind)


def _advice(key: str, known: list[str]) -> str:
    if key in _File.__struct_fields__:
        return "It belongs at the top of the file, above the first [table]."
    nearest = get_close_matches(key, known, 1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"The keys are: {', '.join(known)}."


def _describe(annotation: Any) -> str:
    from msgspec import inspect

    def options(kind: inspect.Type) -> list[str]:
        match kind:
            case inspect.UnionType(types=members):
                return [option for member in members for option in options(member)]
            case inspect.LiteralType(values=values):
                return [f'"{value}"' for value in values]
            case inspect.IntType(ge=least, le=most):
                bounds = f" from {least}" * bool(least) + f" to {most}" * bool(most)
                return [f"a whole number{bounds} without quotes"]
            case inspect.StrType():
                return ["text in quotes"]
            case inspect.ListType():
                return ["a list of texts in quotes"]
            case inspect.DictType():
                return ["a table"]
        return []

    return " or ".join(options(inspect.type_info(annotation)))


def _quantity(parse: Callable[[str], T], text: _Quantity, key: str) -> T:
    try:
        return parse(str(text))
    except ValueError as error:
        raise ConfigurationError(f"{key}: {error}") from None


def _duration(text: _Quantity, key: str) -> float:
    seconds = _quantity(parse_duration, text, key)
    if not seconds:
        raise ConfigurationError(f"{key} must be above 0. Leave it out for the default.")
    return seconds


def _size(text: _Quantity, key: str, least: int, most: int = 1 << 40) -> int:
    size = _quantity(parse_size, text, key)
    if not least <= size <= most:
        raise ConfigurationError(f"{key} must be between {least:,} and {most:,} bytes.")
    return size


def _host_and_port(text: str, key: str) -> tuple[str, int]:
    """Loopback, unless a host is named."""
    match = _HOST_AND_PORT.fullmatch(text)
    if not match or not 0 < int(match[2]) < 65536:
        raise ConfigurationError(f'{key} can\'t be "{text}". Write it as "127.0.0.1:9464".')
    return match[1] or "127.0.0.1", int(match[2])


def _pool(name: str, table: object) -> PoolSettings:
    place = f"pools.{name}"
    pool = _table(table, _PoolTable, place)
    if pool.queue == "unbounded" and pool.saturation == "caller_runs":
        raise ConfigurationError(
            f'{place}: an unbounded queue is never full, so saturation = "caller_runs" means '
            'nothing. Give `queue` a number, or set saturation = "none".'
        )
    if pool.queue != "unbounded" and pool.saturation == "none":
        raise ConfigurationError(
            f'{place}: a bounded queue can be full, and saturation = "none" leaves open what '
            'happens then. Set saturation = "caller_runs", or queue = "unbounded".'
        )
    return PoolSettings(
        size=pool.size or max(len(read_cpus().usable), 2),
        queue=None if pool.queue == "unbounded" else pool.queue,
        refuses_to_nest=pool.nesting == "refuse",
        reuses_across_programs=pool.reuse == "user",
        idle_seconds=_duration(pool.idle_time, f"{place}.idle_time"),
    )


def _remote(table: dict[str, Any]) -> Remote:
    remote = _table(table, _RemoteTable, "remote")
    if not remote.allowed_clients:
        raise ConfigurationError(
            "remote.allowed_clients is empty, so nobody could connect. Add the key that "
            "`metewand keys` prints on a client, or remove [remote]."
        )
    keys = (
        parse_key(key, f"remote.allowed_clients[{index}]")
        for index, key in enumerate(remote.allowed_clients)
    )
    return Remote(*_host_and_port(str(remote.listen), "remote.listen"), frozenset(keys))
