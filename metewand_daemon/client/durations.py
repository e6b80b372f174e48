"""The durations that the client's methods take."""

from metewand_daemon.client import forks
from metewand_daemon.errors import UsageError

Duration = float | str  # seconds, or text such as "10 min"


def as_seconds(duration: Duration | None) -> float | None:
    with forks.no_fork:
        from metewand_daemon.quantities import parse_duration

    try:
        return parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise UsageError(str(error)) from None
