"""A TCP proxy on loopback that passes only so many bytes a second each way."""

import contextlib
import socket
import threading
import time


class SlowLink:
    """Clear `is_up`, and it passes nothing and closes nothing, like a cut cable."""

    def __init__(self, target_port, bytes_per_second):
        self.bytes_per_second = bytes_per_second
        self.is_up = threading.Event()
        self.is_up.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[target_port], daemon=True).start()

    def close(self):
        self.is_up.set()
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, target_port):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", target_port))
                self._sockets += near, far
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, destination):
        with contextlib.suppress(OSError):
            while (data := source.recv(self.bytes_per_second // 50)) and self.is_up.wait():
                destination.sendall(data)
                time.sleep(len(data) / self.bytes_per_second)
            self.is_up.wait()
            destination.shutdown(socket.SHUT_WR)
