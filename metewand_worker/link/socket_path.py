"""Unix socket paths of any length."""

import os

_LONGEST_SOCKET_PATH = 107


class SocketPath:
    """A name for a socket that `bind` and `connect` accept, valid until `close`."""

    def __init__(self, path: str) -> None:
        self._directory: int | None = None
        self.name = path
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            self._directory = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
            self.name = f"/proc/self/fd/{self._directory}/{os.path.basename(path)}"

    @property
    def endpoint(self) -> str:
        return f"ipc://{self.name}"

    def close(self) -> None:
        if self._directory is not None:
            os.close(self._directory)
            self._directory = None
