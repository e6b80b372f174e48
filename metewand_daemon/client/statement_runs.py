"""Bundles the run of `timeit`, whose statements may import what lies in the working directory."""

from collections.abc import Sequence

from msgspec.structs import replace

from metewand_daemon.client.builtin_runs import callers_bundle
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.sides import bundle_suite, python_for
from metewand_daemon.client.sides.interpreters import interpreter_of
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.import_setup import python_path
from metewand_daemon.client.snapshots.local_code import LocalCode, imported_by
from metewand_daemon.client.snapshots.reader import FileReader
from metewand_daemon.planning import builtin
from metewand_daemon.planning.manifest import DEFAULT_ENVIRONMENT
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.link.messages import Statement


def bundle_statements(
    statements: Sequence[Statement], request: RunRequest, connection: Connection
) -> Bundle:
    """Bundles statements that share a set-up. Against a revision, they are like a suite."""
    names = builtin.distinct_names(it.source for it in statements)
    manifest = builtin.calls_manifest("timeit", names, semantics={"setup": statements[0].setup})
    spec = callers_bundle(manifest, request, connection).spec
    codes = {
        name: replace(spec.implementations[name], call=statement, base=request.directory)
        for name, statement in zip(names, statements, strict=True)
    }
    if request.against is not None:
        made = bundle_suite(request, connection, [], lambda _: replace(spec, implementations=codes))
        snapshots = {
            side: replace(it, roots=tuple(dict.fromkeys([request.directory, *it.roots])))
            for side, it in made.spec.snapshots.items()
        }
        return replace(made, spec=replace(made.spec, snapshots=snapshots))

    python, is_remote = python_for(request), connection.address.is_remote
    code = LocalCode(FileReader(), python, [request.directory, *python_path()])
    collector = Collector(code, connection.welcome.max_snapshot_bytes)
    # Most statements use no local code, and needn't wait for a copy of it. What this misses is
    # still imported in place.
    imported = imported_by("\n".join(f"{it.setup}\n{it.source}" for it in statements).encode())
    if is_remote or any(it in code.hooked or code.find(it, code.local_roots()) for it in imported):
        collector.take_nearby(request.directory)
    sources, contents = collector.finish(request.directory, in_place=not is_remote)
    spec = replace(
        spec,
        implementations={name: replace(it, sources=sources) for name, it in codes.items()},
        interpreters={DEFAULT_ENVIRONMENT: interpreter_of(request, python, is_remote)},
    )
    return Bundle(spec, {**contents}).as_requested(request, None)
