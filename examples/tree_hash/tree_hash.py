"""Hash a directory tree, with one task for each folder.

Every task waits for those of its subfolders. That would deadlock an ordinary pool once all its
workers were waiting; here a waiting worker runs its own queued children, so one worker is enough.

    python tree_hash.py DIRECTORY
    metewand submit tree_hash.py:hash_tree '"DIRECTORY"' --wait
"""

import hashlib
import os
import sys

from metewand_worker import submit


def hash_tree(folder):
    """A digest of the names and contents under `folder`. Links count, but aren't followed."""
    entries = sorted(os.scandir(folder), key=lambda entry: os.fsencode(entry.name))
    subfolders = {
        entry.name: submit(hash_tree, entry.path)
        for entry in entries
        if entry.is_dir(follow_symlinks=False)
    }
    # Other workers take the subfolders while this one reads the files.
    files = {entry.name: describe(entry) for entry in entries if entry.name not in subfolders}
    digest = hashlib.sha256()
    for entry in entries:
        content = files.get(entry.name) or f"folder {subfolders[entry.name].result()}"
        digest.update(os.fsencode(f"{entry.name}\0{content}\0"))
    return digest.hexdigest()


def describe(entry):
    if entry.is_symlink():
        return f"link {os.readlink(entry)}"
    if not entry.is_file():
        return "special"
    with open(entry, "rb") as file:
        return f"file {hashlib.file_digest(file, 'sha256').hexdigest()}"


if __name__ == "__main__":
    from metewand_daemon import Client

    with Client() as farm:
        print(farm.submit(hash_tree, sys.argv[1] if len(sys.argv) > 1 else ".").result())
