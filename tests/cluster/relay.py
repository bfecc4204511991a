"""A TCP relay in front of a real server, to cut it off or to stall one request halfway."""

import re
import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, address, server):
        self._address, self._server = address, server
        self._sockets = set()
        self._stall_at = None
        self.stalled = threading.Event()
        self._listen()

    def stall_next(self, pattern):
        """Pass on only half of the next request that matches, and then nothing more of it."""
        self.stalled.clear()
        self._stall_at = re.compile(pattern)

    @contextmanager
    def down(self):
        """Open connections break and new ones are refused, as when the server has died."""
        self.close()
        try:
            yield
        finally:
            self._listen()

    def close(self):
        for connection in list(self._sockets):
            self._drop(connection)

    def _drop(self, connection):
        self._sockets.discard(connection)
        with suppress(OSError), connection:
            connection.shutdown(socket.SHUT_RDWR)

    def _listen(self):
        listener = socket.create_server(self._address)
        self._sockets.add(listener)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(self._server)]
                self._sockets.update(ends)
                for source, target in (ends, ends[::-1]):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=[source, target], daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self._stall_at and self._stall_at.search(data):
                    self._stall_at = None
                    target.sendall(data[: len(data) // 2])
                    self.stalled.set()
                    while source.recv(1 << 16):
                        pass
                    break
                target.sendall(data)
        self._drop(source)
        self._drop(target)
