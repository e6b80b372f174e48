"""Makes the sides of a run: exports each, builds what needs it, and lays the kept files over it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePath

from metewand_daemon.client import revisions
from metewand_daemon.client.git import git
from metewand_daemon.client.sides import packages
from metewand_daemon.client.sides.builds import Builds
from metewand_daemon.client.sides.interpreters import is_command
from metewand_daemon.client.sides.packages import Package
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.working_tree import WorkingTree, is_below
from metewand_daemon.client.snapshots.import_setup import import_setup_of
from metewand_daemon.client.snapshots.local_code import module_name
from metewand_daemon.client.snapshots.reader import FileReader, RevisionView, is_within
from metewand_daemon.errors import BuildFailed, SetupError, UsageError
from metewand_daemon.protocol.run_request import RunRequest


class SideMaker(ExitStack):
    """Holds the directories of one run's sides, until it is closed."""

    def __init__(
        self,
        request: RunRequest,
        paths: Sequence[str],
        state_dir: Path | None,
        tree: WorkingTree | None = None,
    ) -> None:
        """`paths` are those of the suite or the manifest, which tell what the project is.

        A `tree` stands in for the working tree, where both sides are commits.
        """
        super().__init__()
        self._request = request
        self.paths = [os.path.realpath(path) for path in paths]
        self._places = self.paths or [request.directory]  # a statement has no file
        self.tree = tree = tree or WorkingTree(self._places, request.directory)
        self._builds = Builds(state_dir)
        self.keep = [_kept(path, tree) for path in request.keep]
        self.subject = self.baseline = None
        if (request.revision or request.against) is not None and not tree.is_repository:
            raise UsageError(f"Revisions need a git repository, and {tree.root} is in none.")
        if request.revision is not None:
            self.subject = revisions.resolve(tree.root, request.revision)
        if request.against is not None:
            self.baseline = revisions.resolve(tree.root, request.against, self.subject or "HEAD")

    def projects(self, python: str) -> list[str]:
        """Lists the directories of the projects around the benchmarks, and the installed ones."""
        root, reader = self.tree.root, self.tree.reader
        above = (str(it) for path in self._places for it in (path, *PurePath(path).parents))
        around = (it for it in above if is_within(it, root) and packages.is_project(reader, it))
        setup = import_setup_of(python)
        copied = packages.with_installed_copies(reader, setup, root, self.tree.tracked)
        return list(dict.fromkeys([*around, *packages.installs_from(setup, root), *copied]))

    def packages_in(
        self, reader: FileReader, python: str, projects: Sequence[str]
    ) -> list[Package]:
        editable = self._editable_roots(python)
        return [packages.package_in(reader, it, editable) for it in projects if reader.kind(it)]

    def library(self, python: str, projects: Sequence[str]) -> dict[str, str]:
        """Returns the paths of the projects' top-level modules in the working tree, by name."""
        found = self.packages_in(self.tree.reader, python, projects)
        return {name: path for package in found for name, path in package.modules.items()}

    def make(
        self,
        commit: str | None,
        python: str,
        projects: Sequence[str],
        own: Sequence[str] = (),
        keep: Sequence[str] = (),
        late: Sequence[str] = (),
    ) -> Side:
        """Makes the side of a commit, or with None that of the working tree.

        Builds don't depend on the benchmarks' `own` paths. The working tree gives those to
        `keep` before any build, and the `late` ones after it, without what git ignores.
        """
        tree, keep = self.tree, [*self.keep, *keep]
        side = Side(tree.root, python, None, self._builds)
        library = self.library(python, projects)
        in_library = {it for it in tree.below(library.values()) if not is_below(it, [*own, *keep])}
        extensions = {it for it in in_library - tree.tracked if it.endswith(".so")}
        generated = in_library - tree.files | extensions
        if commit:
            side = self._exported(commit, python)
            side.is_edited = self._take_today(side, keep, tree.below(keep))
        else:
            side.files = tree.files - extensions | tree.below(keep)

        found = self.packages_in(FileReader(side.view), python, projects)
        if unbuilt := [it for it in found if self._needs_build(side, it, generated)]:
            side = side if commit else self._copied(side)
            builds = [(it, self._build(side, it, commit, own)) for it in unbuilt]
            for package, build in builds:
                _lay_over(side, package, build, own)
        if commit:
            side.is_edited |= self._take_today(side, late, set())
        else:
            self._complete(side, generated, extensions)

        installs = packages.installs_from(import_setup_of(python), tree.root)
        roots = (package.root for package in found)
        side.roots = list(dict.fromkeys([*roots, *self._editable_roots(python)]))
        side.modules.update(library, *(it.modules for it in found))
        side.modules.update(*(installs[it].modules for it in projects if it in installs))
        replaced = extensions if unbuilt else set()
        missing = (tree.files - extensions | replaced) - side.files
        side.absent = {it for it in missing if it.endswith((".py", ".so"))}
        return side

    def refuse_foreign_extensions(self, side: Side, files: Iterable[str]) -> None:
        """Refuses compiled code in the working tree's side that the other could not have."""
        for file in sorted({*files} - self.tree.tracked - side.built):
            if file.endswith(".so") and not (self.subject or is_below(file, self.keep)):
                raise SetupError(
                    f"{file} is compiled code that no build of the project makes, so the other "
                    "revision can't have its own. Declare it in the project's build, or delete it "
                    "if it is stale. With --keep, both sides share it."
                )

    def _editable_roots(self, python: str) -> list[str]:
        setup = import_setup_of(python)
        hooked = (_root_of(name, path) for name, path in setup.modules.items())
        roots = map(os.path.realpath, filter(None, [*setup.path, *hooked]))
        return [it for it in roots if is_within(it, self.tree.root) and not setup.has_installed(it)]

    def _exported(self, commit: str, python: str) -> Side:
        view = self.enter_context(revisions.exported(self.tree.root, commit))
        files = FileReader(view).files_below(view.root, lambda _: False)
        return Side(view.root, python, view, self._builds, set(files))

    def _copied(self, side: Side) -> Side:
        copy = self.enter_context(tempfile.TemporaryDirectory(prefix="metewand-tree-"))
        view = RevisionView(side.root, os.path.realpath(copy))
        copied = Side(side.root, side.python, view, self._builds)
        for file in side.files:
            copied.put(file, file)
        if self.tree.is_repository:
            copied.files |= revisions.lend_version_files(view)
        return copied

    def _take_today(self, side: Side, paths: Sequence[str], ignored: set[str]) -> bool:
        """Replaces paths with the working tree's. Tells whether that changed any."""
        tree, reader = self.tree, FileReader(side.view)
        wanted = {it for it in tree.files if is_below(it, paths)} | ignored
        wanted |= {it for it in side.files & tree.below(paths) if it not in tree.tracked}
        present = {it for it in side.files if is_below(it, paths)}
        stale = [it for it in wanted & present if reader.read(it) != tree.reader.read(it)]
        side.remove(present - wanted)
        for file in (*stale, *wanted - present):
            side.put(file, tree.reader.locate(file))
        return bool(stale or present ^ wanted)

    def _complete(self, side: Side, ignored: set[str], extensions: set[str]) -> None:
        """Adds to the working tree's side the ignored files that no build has replaced."""
        rebuilt = {_stem(it) for it in side.built if it.endswith(".so")}
        replaced = {it for it in extensions if _stem(it) in rebuilt}
        for file in ignored - replaced - side.files:
            if side.view:
                side.put(file, file)
            side.files.add(file)

    def _needs_build(self, side: Side, package: Package, generated: set[str]) -> bool:
        reader, setup = FileReader(side.view), import_setup_of(side.python)
        if not packages.is_project(reader, package.directory):
            return False
        install = packages.installs_from(setup, side.root).get(package.directory)
        if install and (install.is_compiled or not install.is_editable):
            return True
        inside = [it for it in generated if is_within(it, package.directory)]
        code = (it for it in inside if it.endswith((".py", ".so")))
        if packages.is_compiled(reader, package) or not all(map(revisions.is_version_file, code)):
            return True
        if install:  # a subprocess can't find a package whose directory has another name
            hooked = (it for it in setup.modules.items() if is_within(it[1], package.directory))
            return not all(_root_of(*it) for it in hooked)
        has_version = any(map(revisions.is_version_file, inside))
        return not has_version and packages.needs_installing(reader, package)

    def _build(self, side: Side, package: Package, commit: str | None, own: Sequence[str]) -> Path:
        root, reader = side.root, FileReader(side.view)
        names = {file: os.path.relpath(file, root) for file in sorted(side.files)}
        digests = {
            it: reader.read(at)[0].digest for at, it in names.items() if not is_below(at, own)
        }
        where = f"at {commit[:10]}" if commit else "in the working tree"
        what = f"{package.name or package.directory} {where}"

        def lay_out(tree: str) -> None:
            _say(f"Building {what} with uv.")
            for file, name in names.items():
                Path(tree, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(side.locate(file), Path(tree, name))

        tag = None
        if self.tree.is_repository:
            with suppress(SetupError):  # there is none
                tag = git(
                    root, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*", commit or "HEAD"
                )
        project = package.name, os.path.relpath(package.directory, root)
        on_wait = partial(_say, f"Waiting to build {what}: another job has the machine to itself.")
        try:
            return self._builds.project(side.python, project, digests, tag, lay_out, on_wait)
        except SetupError as error:
            raise BuildFailed(f"Can't build {what}. {error}", commit) from None


def _say(news: str) -> None:
    if is_command():
        print(news, file=sys.stderr)


def _lay_over(side: Side, package: Package, build: Path, own: Sequence[str]) -> None:
    """Puts a build's files among the sources, so that no way of importing gets past them."""
    names = [str(it.relative_to(build)) for it in build.rglob("*") if it.is_file()]
    for name in names:
        path = f"{package.root}/{name}"
        if name.startswith("bin/"):
            path = side.programs + name.removeprefix("bin")
        if name != ".lock" and (name.endswith(".so") or not is_below(path, own)):
            side.put(path, f"{build}/{name}")
            side.built.add(path)
    side.modules |= packages.top_modules(names)


def _kept(path: str, tree: WorkingTree) -> str:
    root = tree.root
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if not tree.reader.kind(real):
        raise UsageError(f"--keep takes {path} from the working tree, and there is no such path.")
    if real == root or not is_within(real, root):
        raise UsageError(f"--keep needs a part of {root}, and {path} is none.")
    return real


def _stem(file: str) -> str:
    return os.path.join(os.path.dirname(file), module_name(file))


def _root_of(module: str, path: str) -> str | None:
    """Returns the directory from which `path` is imported as `module`, if there is one."""
    tail = "/" + module.replace(".", "/")
    return _stem(path).removesuffix(tail) if _stem(path).endswith(tail) else None
