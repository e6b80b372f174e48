"""The part of the submitter's environment that its jobs get."""

import os
import site

import msgspec

# Before the name of each variable that a cluster run's coordinator only passes on.
PASSED_ON_PREFIX = "METEWAND_PASS_ON_"

_NAMES = frozenset(
    {
        "PATH",
        "LANG",
        "LANGUAGE",
        "TZ",
        "LD_LIBRARY_PATH",
        "LIBRARY_PATH",
        "CUDA_VISIBLE_DEVICES",
        "PYTHONHASHSEED",
    }
)


def allowed_variables(is_remote: bool) -> dict[str, str]:
    """Paths and devices mean nothing on another machine, so a remote client sends none."""
    if is_remote:
        return {}
    variables = {
        name: os.environ[name]
        for name in sorted(os.environ)
        if name in _NAMES or name.startswith("LC_") or name.endswith("_NUM_THREADS")
    }
    # A worker has another HOME, and would lose what `pip install --user` put there.
    if site.ENABLE_USER_SITE and site.USER_BASE:
        variables["PYTHONUSERBASE"] = site.USER_BASE
    return variables


def msgspec_arguments(python: str, target: os.PathLike[str]) -> list[str]:
    """Tells uv to put the msgspec that an interpreter's workers need in a directory of its own."""
    options = "--no-deps", "--compile-bytecode", f"--python={python}", f"--target={target}"
    return ["pip", "install", *options, f"msgspec=={msgspec.__version__}"]
