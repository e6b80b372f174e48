"""Every error that a user is meant to read, with the exit status that the CLI gives it."""

from typing import ClassVar


class MetewandError(Exception):
    """An error whose message names the cause and, where there is one, the way out."""

    code: ClassVar[str] = "internal"
    exit_status: ClassVar[int] = 70


class UsageError(MetewandError):
    """The request makes no sense as given: an unknown job or pool, or a bad option."""

    code = "usage"
    exit_status = 2


class ManifestError(MetewandError):
    code = "invalid_manifest"
    exit_status = 3


class ConfigurationError(MetewandError):
    code = "invalid_configuration"
    exit_status = 3


class LimitExceeded(MetewandError):
    """The input is past a documented limit, which the message names."""

    code = "limit_exceeded"
    exit_status = 3


class SetupError(MetewandError):
    """The work could not be started: its interpreter, sources or controls are not to be had."""

    code = "setup"
    exit_status = 4


class BuildFailed(SetupError):
    """A project does not build at a commit, or with None in the working tree."""

    def __init__(self, message: str, commit: str | None = None) -> None:
        super().__init__(message)
        self.commit = commit


class DaemonUnavailable(MetewandError):
    """No daemon answers, it refuses this client, or it went away."""

    code = "unavailable"
    exit_status = 4


class JobFailed(MetewandError):
    """The job crashed, timed out, was cancelled or was interrupted."""

    code = "job_failed"
    exit_status = 5


class StorageError(MetewandError):
    code = "storage"
    exit_status = 74


def version_mismatch(client: str, daemon: str) -> str | None:
    """Explains why a client may not use a daemon, if their versions differ."""
    if client in (daemon, "unknown"):
        return None
    return (
        f"This client is metewand {client[:60]}, and the daemon is {daemon}. Use the daemon's "
        "version. Or, once its jobs have ended, stop it with `metewand daemon stop`, or upgrade "
        "and restart its service."
    )


def error_for(code: str, message: str) -> MetewandError:
    """Rebuild an error that crossed the wire."""
    kinds = {kind.code: kind for kind in MetewandError.__subclasses__()}
    return kinds.get(code, MetewandError)(message)
