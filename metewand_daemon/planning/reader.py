"""Reads a manifest file, and refuses whatever shows to be wrong without running its code."""

import glob
import os
from pathlib import Path
from typing import Any

from metewand_daemon.errors import ManifestError, UsageError
from metewand_daemon.planning.checks import build_manifest, code_entries
from metewand_daemon.planning.choices import apply_request, undecided_experiments
from metewand_daemon.planning.document import BadYaml, parse
from metewand_daemon.planning.faults import Fault, KeyPath, suggestion, wrong
from metewand_daemon.planning.limits import MAX_MANIFEST_BYTES
from metewand_daemon.planning.manifest import Dataset, Manifest
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.values.fields import show


def read_manifest(path: Path) -> Manifest:
    return _read_file(path)[0]


def read_requested(request: RunRequest) -> Manifest:
    """Reads a request's manifest, and applies the request's choices to it."""
    manifest, document = _read_file(request.manifest_path)
    if request.keyword is not None:
        raise UsageError("-k selects from a suite. For a manifest, use --implementation NAME.")
    return apply_request(manifest, request, undecided_experiments(manifest, document))


def _read_file(path: Path) -> tuple[Manifest, Any]:
    try:
        root = parse(_read(path))
    except BadYaml as error:
        raise ManifestError(f"{path}:{error.line}: {error}") from None
    try:
        manifest = build_manifest(root.value, lambda keys: root.find(keys)[1].text)
        _check_files(manifest, path.parent)
    except Fault as fault:
        raise ManifestError(f"{path}:{root.find(fault.path)[0]}: {fault}") from None
    return manifest, root.value


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES + 1)
    except FileNotFoundError:
        raise ManifestError(
            f"{path}: no such file. Name one with --manifest, or start with `metewand init`."
        ) from None
    except OSError as error:
        raise ManifestError(f"{path}: can't read the manifest: {error.strerror}.") from None
    if len(data) > MAX_MANIFEST_BYTES:
        raise ManifestError(
            f"{path}: the manifest is past the size limit of {MAX_MANIFEST_BYTES >> 20} MiB. "
            'Move its data into a dataset\'s "files".'
        )
    return data


def _check_files(manifest: Manifest, root: Path) -> None:
    for path, entry in code_entries(manifest):
        file = (entry.function or "").rpartition(":")[0]
        if file.endswith(".py") and not os.path.isfile(root / file):
            raise _missing(root, file, (*path, "function"))
        files = entry.files if isinstance(entry, Dataset) else []
        for key, patterns in ("sources", entry.sources), ("files", files):
            for index, pattern in enumerate(patterns):
                matches = glob.iglob(pattern, root_dir=root, recursive=True)
                if not os.path.exists(root / pattern) and not any(
                    os.path.exists(root / match) for match in matches
                ):
                    raise _missing(root, pattern, (*path, key, index))


def _missing(root: Path, pattern: str, path: KeyPath) -> Fault:
    folder = glob.escape(os.path.dirname(pattern))
    advice = suggestion(pattern, glob.glob(os.path.join(folder, "*"), root_dir=root))
    if not advice.endswith("?"):
        advice = "Paths are relative to the manifest."
    return wrong(path, f"names {show(pattern)}, which matches no file. {advice}")
