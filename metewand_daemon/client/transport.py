"""Carries messages to and from a daemon on this machine, and explains why that failed."""

import contextlib
import grp
import os
import select
import socket
import stat
import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from pathlib import Path

from metewand_daemon.errors import DaemonUnavailable
from metewand_daemon.protocol.locations import SYSTEM_RUNTIME_DIR, Address
from metewand_worker.link import zmtp

GREETING_SECONDS = 15

_READ_BYTES = 1 << 16
_SMALL_BYTES = 1 << 14  # the kernel takes such a message in one piece, so no signal tears it
_SEND_FLAGS = int(socket.MSG_NOSIGNAL)
_EXCLUSIVE = 1 << 28  # EPOLLEXCLUSIVE, which a Python built with old headers, as by conda, lacks

Handler = Callable[[memoryview], None]


class NotRunning(DaemonUnavailable):
    """Nothing listens at a local socket."""


class Transport(ABC):
    """A connection that is made once. No method but `wait` blocks."""

    is_own_user = False  # the daemon's, by the kernel's word
    is_admitted = False  # so that the connection's end means that the daemon went away
    shortcut: "Doorbell | None" = None  # a thread that waits here is woken in the reader's place

    @abstractmethod
    def send(self, message: bytes) -> None:
        """Sends a message, now or in the reader's next `wait`. Call it on one thread at a time."""

    @abstractmethod
    def wait(self, timeout: float | None) -> None:
        """Blocks the reader until there may be a message, or until `wake`."""

    @abstractmethod
    def wake(self) -> None: ...

    @abstractmethod
    def receive(self, handle: Handler) -> None:
        """Handles the messages that have come. Raises DaemonUnavailable after the last."""

    @abstractmethod
    def close(self) -> None: ...


class Doorbell:
    """Lets a thread sleep until a socket has input, or until another thread rings.

    Of a socket's doorbells, the kernel wakes only the oldest at which a thread is sleeping.
    """

    def __init__(self, watched: int) -> None:
        self._rings = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.poller = select.epoll()
        self.poller.register(self._rings, select.EPOLLIN | select.EPOLLET)  # so it needs no read
        self.poller.register(watched, select.EPOLLIN | _EXCLUSIVE)

    def wait(self, timeout: float | None) -> None:
        self.poller.poll(timeout, 3)

    def ring(self) -> None:
        os.eventfd_write(self._rings, 1)

    def close(self) -> None:
        self.poller.close()
        os.close(self._rings)


class LocalTransport(Transport):
    """Speaks to the daemon's Unix socket as a worker does, with no thread in between.

    A signal's handler may raise at any point on the main thread. So each step leaves a state from
    which the reader can go on, at worst by handling one message again.
    """

    shortcut: Doorbell

    def __init__(self, address: Address) -> None:
        self._where = address.socket
        self._unread: list[bytes | memoryview] = []
        self._unsent: deque[bytes | memoryview] = deque()
        with contextlib.ExitStack() as opened:
            self._socket = opened.enter_context(_connect_local(address))
            credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            self.is_own_user = struct.unpack("iII", credentials)[1] == os.geteuid()
            self._shake_hands()
            self.shortcut = Doorbell(self._socket.fileno())
            opened.callback(self.shortcut.close)
            self._readers = Doorbell(self._socket.fileno())
            opened.callback(self._readers.close)
            self._for_room = opened.enter_context(self._socket.dup())  # one entry can't be for both
            self._opened = opened.pop_all()

    def send(self, message: bytes) -> None:
        parts: tuple[bytes | memoryview, ...] = zmtp.header(len(message)), memoryview(message)
        if not self._unsent and len(message) <= _SMALL_BYTES:
            frame = b"".join(parts)
            try:
                if (sent := self._socket.send(frame, _SEND_FLAGS)) == len(frame):
                    return
                parts = (frame[sent:],)
            except (BlockingIOError, ConnectionError):  # which the reader will deal with
                pass
        self._unsent += parts
        self.wake()

    def wait(self, timeout: float | None) -> None:
        if self._flush():
            self._readers.wait(timeout)
        else:
            self._readers.poller.register(self._for_room, select.EPOLLOUT)
            self._readers.wait(timeout)
            self._readers.poller.unregister(self._for_room)

    def wake(self) -> None:
        self._readers.ring()

    def receive(self, handle: Handler) -> None:
        unread, may_have_more = self._unread, True
        while may_have_more:
            try:
                unread += map(self._socket.recv, (_READ_BYTES,))  # one step, which loses nothing
                size = len(unread[-1])
            except BlockingIOError:
                size = -1
            except ConnectionError:
                size = 0
            self._handle_frames(handle)
            if size == 0:
                raise self._ended()
            may_have_more = size == _READ_BYTES

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # since a forked child has the socket too
        self._opened.close()

    def _shake_hands(self) -> None:
        self._socket.settimeout(GREETING_SECONDS)
        try:
            zmtp.shake_hands(self._socket)
        except TimeoutError:
            raise no_answer(self._where) from None
        except ConnectionError:
            raise self._ended() from None
        self._socket.setblocking(False)

    def _ended(self) -> DaemonUnavailable:
        how = "went away" if self.is_admitted else "is stopping, or has too many clients. Try again"
        return DaemonUnavailable(f"The daemon at {self._where} {how}.")

    def _flush(self) -> bool:
        """Sends what the socket has room for, and tells whether that was all."""
        unsent = self._unsent
        try:
            while unsent:
                sent = self._socket.send(unsent[0], _SEND_FLAGS)
                if sent < len(unsent[0]):
                    unsent[0] = unsent[0][sent:]
                else:
                    unsent.popleft()
        except BlockingIOError:
            return False
        except ConnectionError:
            unsent.clear()
        return True

    def _handle_frames(self, handle: Handler) -> None:
        unread = self._unread
        while unread:
            data = memoryview(unread[0])
            start = 1 + zmtp.size_bytes(data[0]) if data else 1
            end = start + int.from_bytes(data[1:start])
            if end <= len(data):
                handle(data[start:end])
                unread[:1] = [data[end:]] if end < len(data) else []
            elif len(unread) > 1 and (len(data) < start or end <= sum(map(len, unread))):
                unread[:] = [b"".join(unread)]
            else:
                return


def no_answer(where: str) -> DaemonUnavailable:
    return DaemonUnavailable(f"The daemon at {where} did not answer in {GREETING_SECONDS} s.")


def _connect_local(address: Address) -> socket.socket:
    path = address.socket
    try:
        _refuse_foreign_directory(address)
        return socket.socket(fileno=zmtp.connect(path).detach())
    except (FileNotFoundError, ConnectionRefusedError):
        is_system = Path(path).parent == SYSTEM_RUNTIME_DIR
        start = "systemctl start metewand" if is_system else "metewand daemon serve"
        raise NotRunning(f"No daemon is running at {path}. `{start}` starts one.") from None
    except PermissionError:
        raise DaemonUnavailable(_explain_permission(Path(path))) from None
    except OSError as error:
        raise DaemonUnavailable(f"Can't connect to {path}: {error.strerror}.") from None


def _refuse_foreign_directory(address: Address) -> None:
    """Refuses a socket that a stranger may have made, since its maker gets the client's code."""
    directory = Path(address.socket).parent
    status = directory.stat()
    if address.state_dir and status.st_uid != os.geteuid():
        raise DaemonUnavailable(
            f"{directory} belongs to another user. Choose a state directory of your own, or name "
            "that user's daemon with METEWAND_SOCKET."
        )
    if status.st_mode & stat.S_IWOTH and os.stat(address.socket).st_uid != os.geteuid():
        raise DaemonUnavailable(
            f"Anyone may write to {directory}, so anyone could have made {address.socket}. "
            "Have the daemon put its socket in a directory of its own."
        )


def _explain_permission(path: Path) -> str:
    try:
        group = f'the group "{grp.getgrgid(path.parent.stat().st_gid).gr_name}"'
    except (OSError, KeyError):
        group = "the daemon's group"
    return (
        f"You may not use the daemon at {path}. Ask to be added to {group} and log in again, "
        "or set METEWAND_STATE_DIR to use a daemon of your own."
    )
