"""What stands in front of a mock Kafka broker, which has no TLS and no outages of its own."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

import trustme

from harness.process import HOST


class Relay(socketserver.ThreadingTCPServer):
    """While it `is_down`, it hangs up on each client that it has or gets."""

    daemon_threads = True

    def __init__(self, broker: str):
        super().__init__((HOST, 0), _Handler)
        self.broker_port, self.port = int(broker.rpartition(":")[2]), self.server_address[1]
        self.address, self.is_down = f"{HOST}:{self.port}", False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()

    def greet(self, client: socket.socket) -> socket.socket:
        return client


class TlsFront(Relay):
    def __init__(self, broker: str):
        super().__init__(broker)
        authority, self.context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(self.context)
        self.root = authority.cert_pem.bytes().decode()

    def greet(self, client: socket.socket) -> socket.socket:
        return self.context.wrap_socket(client, server_side=True)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        # The broker names itself in its answers, and clients go where it says.
        own, front = (
            HOST.encode() + n.to_bytes(4) for n in (self.server.broker_port, self.server.port)
        )
        with (
            contextlib.suppress(OSError),
            self.server.greet(self.request) as client,
            socket.create_connection((HOST, self.server.broker_port)) as broker,
        ):
            while True:
                for ready in select.select([client, broker], [], [])[0]:
                    if not (data := ready.recv(1 << 20)) or self.server.is_down:
                        return
                    (broker if ready is client else client).sendall(data.replace(own, front))
