"""Turns a manifest into the JSON that a run's spec holds, and back."""

import msgspec

from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.checks import build_manifest
from metewand_daemon.planning.faults import Fault
from metewand_daemon.planning.limits import MAX_NESTING
from metewand_daemon.planning.manifest import Manifest


def encode_manifest(manifest: Manifest) -> bytes:
    """Writes the manifest as JSON, which is itself a valid manifest."""
    return msgspec.json.encode(manifest)


def decode_manifest(data: bytes) -> Manifest:
    """Reads what `encode_manifest` wrote, with every check that needs no file."""
    try:
        # The normal form spells `integer` as `{type: integer}`, which is one level deeper.
        return build_manifest(msgspec.json.decode(data), max_nesting=MAX_NESTING + 1)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ManifestError(f"the manifest is not readable as JSON: {error}") from None
    except Fault as fault:
        raise ManifestError(str(fault)) from None
