"""A TCP relay on loopback that can lose the answer to a call."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, losing = self.server, self.request, False
        with socket.create_connection(relay.target) as server, suppress(ConnectionError):
            while not (losing and relay.applied()):
                for end in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    if end is client:
                        losing = losing or (relay.method in data and not relay.lost.is_set())
                        server.sendall(data)
                    elif not losing:
                        client.sendall(data)
            relay.lost.set()


@contextmanager
def losing_first_answer(address, method, applied):
    """Yields an address that leads to `address`, without TLS. The first call of `method` gets no
    answer, and its connection is closed once `applied()` is true."""
    host, port = address.rsplit(":", 1)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as relay:
        relay.target, relay.method, relay.applied = (host, int(port)), method.encode(), applied
        relay.lost = threading.Event()
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{relay.server_address[1]}"
        finally:
            relay.shutdown()
    assert relay.lost.is_set(), f"no call of {method} was seen"
