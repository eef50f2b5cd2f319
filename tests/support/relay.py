"""TCP relays on loopback, without TLS, that stand for a faulty network or an older coordinator."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Losing(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, losing = self.server, self.request, False
        with socket.create_connection(relay.target) as server, suppress(ConnectionError):
            while not (losing and relay.applied()):
                for end in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    if end is client:
                        losing = losing or (relay.method in data and not relay.seen.is_set())
                        server.sendall(data)
                    elif not losing:
                        client.sendall(data)
            relay.seen.set()


class _Renaming(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with socket.create_connection(relay.target) as server, suppress(ConnectionError):
            while True:
                for end in select.select([client, server], [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    if end is client and relay.method in data:
                        relay.seen.set()
                        data = data.replace(relay.method, relay.method.upper())
                    (server if end is client else client).sendall(data)


@contextmanager
def _relaying(handler, address, method, applied=None):
    host, port = address.rsplit(":", 1)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as relay:
        relay.target, relay.method, relay.applied = (host, int(port)), method.encode(), applied
        relay.seen = threading.Event()
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{relay.server_address[1]}"
        finally:
            relay.shutdown()
    assert relay.seen.is_set(), f"no call of {method} was seen"


def losing_first_answer(address, method, applied):
    """Yields an address that leads to `address`. The first call of `method` gets no answer, and
    its connection is closed once `applied()` is true."""
    return _relaying(_Losing, address, method, applied)


def without_method(address, method):
    """Yields an address that leads to `address`, where `method` is not implemented."""
    return _relaying(_Renaming, address, method)
