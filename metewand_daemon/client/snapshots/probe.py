"""Prints where this interpreter's imports come from.

This file's text is the program that another interpreter is given, so it imports nothing of
ours, and an old Python gets far enough to say its version.
"""

from __future__ import annotations

import json
import os
import re
import site
import sys
from contextlib import suppress
from glob import glob
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec

# Hooks that serve no code of the user's, have a table (setuptools'), or build (meson-python's).
_NOT_ASKED = "_frozen_importlib|_distutils_hack|_virtualenv|__editable___|.*_editable_loader"

if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    modules: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):
            modules.update(getattr(module, "MAPPING", {}))
    for hook in [it for it in sys.meta_path if not re.match(_NOT_ASKED, it.__module__)]:
        # A hook can't list its modules, so it is asked for the names in and of each install.
        paths = [path for directory in sites for path in glob(f"{directory}/*")]
        for install in list(paths):
            with suppress(OSError, ValueError), open(f"{install}/direct_url.json") as file:
                project = json.load(file).get("url", "")[len("file://") :]
                paths += glob(f"{project}/*")
                paths += map(os.path.dirname, glob(f"{project}/*/*/__init__.py"))
        for name in sorted(set(re.findall(r"\w+", " ".join(map(os.path.basename, paths))))):
            with suppress(Exception):  # most names give None
                spec = hook.find_spec(name, None)
                if spec and spec.has_location and spec.origin:
                    modules.setdefault(name, re.sub(r"/__init__\.py$", "", spec.origin))
    found = {
        "version": sys.version_info[:2],
        "path": [os.path.normpath(it) for it in sys.path if isinstance(it, str) and it[:1] == "/"],
        "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
        "sites": sites,
        "standard": list(getattr(sys, "stdlib_module_names", ())),
        "modules": modules,
        "abi": EXTENSION_SUFFIXES[0],
        "has_msgspec": find_spec("msgspec") is not None,
    }
    print("\n" + json.dumps(found))  # a .pth file may have printed something
