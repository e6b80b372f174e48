"""Prints where this interpreter's imports come from.

This file's text is the program that another interpreter is given, so it imports nothing of
ours, and an old Python gets far enough to say its version.
"""

from __future__ import annotations

import json
import os
import site
import sys
from importlib import machinery
from typing import Any

# Hooks that serve no code of the user's, or (setuptools') whose table is read below.
_KNOWN_HOOKS = ("_frozen_importlib", "_distutils_hack", "_virtualenv", "__editable___")


def describe(names: list[str]) -> dict[str, Any]:
    """Describes the search path, and what unknown import hooks say of the modules `names`."""
    hooks = [hook for hook in sys.meta_path if not hook.__module__.startswith(_KNOWN_HOOKS)]
    modules: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):
            modules.update(getattr(module, "MAPPING", {}))
    for name in filter(str.isidentifier, names):
        for hook in hooks:
            spec = hook.find_spec(name, None)
            if spec and spec.has_location and spec.origin:
                is_package = spec.submodule_search_locations is not None
                modules[name] = spec.origin.rpartition("/")[0] if is_package else spec.origin
                break
    return {
        "version": list(sys.version_info[:2]),
        "path": [os.path.normpath(it) for it in sys.path if isinstance(it, str) and it[:1] == "/"],
        "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
        "sites": [*site.getsitepackages(), site.getusersitepackages()],
        "suffixes": [*machinery.EXTENSION_SUFFIXES, ".py", ".pyc"],
        "standard": list(getattr(sys, "stdlib_module_names", ())),
        "modules": modules,
        "has_other_hooks": bool(hooks),
    }


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)
    asked = os.fsdecode(sys.stdin.buffer.read()).split()
    print("\n" + json.dumps(describe(asked)))  # a .pth file may have printed something
