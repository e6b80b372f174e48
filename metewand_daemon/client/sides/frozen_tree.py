"""Keeps the working tree as it was at one moment, for runs that are bundled later.

Sides that are commits take only a few paths from it. Those are kept; `HEAD` stands for the rest.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from metewand_daemon.client import revisions
from metewand_daemon.client.sides.builds import Builds
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.working_tree import WorkingTree, is_below
from metewand_daemon.client.snapshots.reader import FileReader
from metewand_worker.loading.sources import File


class FrozenTree(Struct, frozen=True):
    root: str
    head: str
    paths: list[str]  # the files and directories that `files` replace
    files: dict[str, File]
    ignored: list[str]  # those of them that git ignores


def freeze_tree(
    tree: WorkingTree, paths: Sequence[str], named: Sequence[str], library: Iterable[str]
) -> tuple[FrozenTree, dict[str, bytes]]:
    """Takes `paths`, and of the `named` ones and the library's code even what git ignores.

    Gives the files' contents too, by digest.
    """
    generated = {it for it in tree.below(library) - tree.files if it.endswith((".py", ".so"))}
    taken = {it for it in tree.files if is_below(it, paths)} | tree.below(named) | generated
    read = {it: tree.reader.read(it) for it in sorted(taken) if it.isprintable()}
    files, head = {path: it[0] for path, it in read.items()}, revisions.resolve(tree.root, "HEAD")
    frozen = FrozenTree(tree.root, head, [*paths, *named], files, sorted(files.keys() - tree.files))
    return frozen, {file.digest: content for file, content in read.values()}


@contextmanager
def thawed_tree(frozen: FrozenTree, read: Callable[[str], bytes]) -> Iterator[WorkingTree]:
    """Gives a stand-in for the working tree. `read` gives the content that has a digest."""
    root = frozen.root
    with revisions.exported(root, frozen.head) as view, tempfile.TemporaryDirectory() as scratch:
        copy = Side(
            root, "", view, Builds(), set(FileReader(view).files_below(root, lambda _: False))
        )
        copy.remove(frozen.paths)
        for path, file in frozen.files.items():
            (origin := Path(scratch, "file")).write_bytes(read(file.digest))
            origin.chmod(0o755 if file.executable else 0o644)
            copy.put(path, str(origin))
        tree = WorkingTree([root], root)
        tree.reader = copy.reader
        tree.files = tree.tracked = copy.files.difference(frozen.ignored)
        yield tree
