"""Which places can hold a state directory."""

import os
import re
from pathlib import Path

from metewand_daemon.errors import ConfigurationError

MOUNT_TABLE = Path("/proc/self/mounts")
MAX_PATH_BYTES = 480  # SQLite takes 512, with the store's name and its journal's suffix

# Not 9p and virtiofs, of which sandboxes make their only disk.
_NETWORK_TYPE = re.compile(
    r"(fuse\.)?(nfs4?|cifs|smb3|smbfs|afs|beegfs|ceph|ceph-fuse|gcsfuse|gfs2|glusterfs|gpfs"
    r"|juicefs|lustre|ocfs2|panfs|pvfs2|rclone|s3fs|sshfs|wekafs)"
)
_NETWORK_SOURCE = re.compile(r"[^/]+:/|//")  # HOST:/PATH, a URL, or //HOST/SHARE


def check_state_dir(path: Path) -> None:
    """Refuses a path that is too long for SQLite, or on a network file system.

    There, neither locks nor SQLite's shared memory keep a second host out of the store.
    """
    real = Path(os.path.realpath(path))
    if (length := len(os.fsencode(real))) > MAX_PATH_BYTES:
        problem = f"has a path of {length:,} bytes, and the limit is {MAX_PATH_BYTES}"
    elif kind := network_type(real, os.fsdecode(MOUNT_TABLE.read_bytes())):
        problem = f"is on a network file system ({kind}), where two hosts could corrupt its store"
    else:
        return
    raise ConfigurationError(
        f"The state directory {path} {problem}. Choose another on a local disk, for example with "
        f"`export METEWAND_STATE_DIR=/var/tmp/metewand-{os.geteuid()}` in your shell's profile."
    )


def network_type(path: Path, mount_table: str) -> str | None:
    """The type of the file system that holds `path`, or None if that is a local one."""
    mounts = {}
    for line in filter(None, mount_table.split("\n")):
        source, escaped, kind = line.split(" ")[:3]
        place = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        is_remote = _NETWORK_TYPE.fullmatch(kind) or _NETWORK_SOURCE.match(source)
        mounts[place] = kind if is_remote else None
    return next((mounts[place] for place in (path, *path.parents) if place in mounts), None)
