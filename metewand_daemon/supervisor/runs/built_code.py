"""What uv has built from the user's project is imported from that build, not from its sources.

In a flat layout the sources lie beside the benchmark, where they would come first: without their
compiled extensions, or with whichever ones were last built in place.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.protocol.jobs import Code, RunSpec


def prefer_build(spec: RunSpec, manifest: Manifest, environment: str, python: str) -> RunSpec:
    """Takes the built packages out of the snapshots that run in this environment."""
    built = _built_files(Path(python).parents[1])
    generators, evaluators = dict(spec.generators), dict(spec.evaluators)
    implementations = dict(spec.implementations)
    for name, code in spec.generators.items():
        if manifest.datasets[name].environment == environment:
            generators[name] = _without(built, code)
    for name, code in spec.evaluators.items():
        if (entry := manifest.problems[name].evaluator) and entry.environment == environment:
            evaluators[name] = _without(built, code)
    for name, code in spec.implementations.items():
        if (it := manifest.implementations[name]).environment == environment:
            words = [*(it.command or ()), *(it.prepare or ())]
            implementations[name] = _without(built, code, words)
    return replace(
        spec, generators=generators, evaluators=evaluators, implementations=implementations
    )


def _built_files(prefix: Path) -> set[str]:
    """Lists the files of distributions built from a directory, relative to site-packages."""
    from importlib import metadata  # only now, since it takes megabytes

    sites = [str(each) for each in prefix.glob("lib/*/site-packages")]
    return {
        str(file)
        for distribution in metadata.distributions(path=sites)
        if "dir_info" in json.loads(distribution.read_text("direct_url.json") or "{}")
        for file in distribution.files or ()
    }


def _without(built: set[str], code: Code, words: Sequence[str] = ()) -> Code:
    function, sources = code.function, code.sources
    roots = {code.base, *sources.roots, *sources.late_roots}
    needed = [os.path.normpath(os.path.join(code.base, word)) for word in words]
    if function and (file := function.path):
        names = (os.path.relpath(file, root) for root in roots)
        if any(name in built and "/" in name for name in names):  # a module of a built package
            function = replace(function, path=None)
        else:
            needed.append(file)
    tops = {path.partition("/")[0] for path in built}
    places = (os.path.join(root, top, "") for root in roots for top in tops)
    shadows = tuple(it for it in places if not any(f"{path}/".startswith(it) for path in needed))
    files = {path: it for path, it in sources.files.items() if not f"{path}/".startswith(shadows)}
    unimportable = (*sources.unimportable, *sorted(it.rstrip("/") for it in shadows))
    sources = replace(sources, files=files, unimportable=unimportable)
    return replace(code, function=function, sources=sources)
