"""Describes a source snapshot: which files, where imports look, and which function to call."""

from msgspec import Struct


class File(Struct, frozen=True):
    digest: str  # SHA-256 of the contents, in hex
    executable: bool = False


class Script(Struct, frozen=True):
    """The submitter's `__main__`, whose functions and classes a pickle may name."""

    module: str
    path: str | None  # None if it is installed
    runs_first: bool  # before any task, rather than once something names it


class SideProvenance(Struct, frozen=True, omit_defaults=True):
    """What a worker insists on, so that a snapshot of one revision can run no other's code."""

    root: str = "/"  # modules that lie elsewhere are imported in place
    modules: tuple[str, ...] = ()  # the project's top-level ones: from the snapshot, or not at all
    absent: tuple[str, ...] = ()  # files of the working tree that this revision doesn't have
    abi: str | None = None  # the extension suffix of the Python that it was compiled for
    programs: str | None = None  # a directory whose copy goes first on PATH


class Sources(Struct, frozen=True, omit_defaults=True):
    """The user's code at one moment. Every path is the user's own, absolute and normalized."""

    # For provenance: covers contents and relative layout, but not where the tree lives.
    digest: str
    files: dict[str, File]
    # Directories to search before the interpreter's own, and after them.
    roots: tuple[str, ...] = ()
    late_roots: tuple[str, ...] = ()
    # Those of the roots that hold installed packages, and so are used where they are.
    libraries: tuple[str, ...] = ()
    # Modules that an editable install serves through an import hook: name -> file or directory.
    modules: dict[str, str] = {}
    # Modules and packages named after another one, which `import` must find first.
    unimportable: tuple[str, ...] = ()
    # Directories whose copies go on the PYTHONPATH of the processes that the code starts.
    subprocess_roots: tuple[str, ...] = ()
    # Modules and packages in the roots that were not taken, without their suffixes.
    left_out: tuple[str, ...] = ()
    # The host and the time in ns. There, a module that is not in `files` may be imported in place
    # if it hasn't changed since.
    taken: tuple[str, int] | None = None
    script: Script | None = None
    provenance: SideProvenance | None = None


# In the place of a module: the function is the call's first argument, and its name is only shown.
PICKLED = "<pickled>"


class FunctionRef(Struct, frozen=True, array_like=True):
    module: str
    name: str  # dotted for a static method
    path: str | None = None  # the user's file, or None if importing `module` is enough
    main: bool = False  # the file was the submitter's `__main__`
