"""A TCP proxy to Redis that can drop replies, so that a call takes effect but times out."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class RedisProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.url = port, f"redis://127.0.0.1:{self.server_address[1]}?socket_timeout=3"
        # The next connection that sends these bytes receives no more replies. This is then cleared.
        self.drop_replies_after = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, drops_replies = self.server, self.request, False
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.port)) as server:
            for endpoint in (client, server):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**20):
                if source is client:
                    if (trigger := proxy.drop_replies_after) and trigger in data:
                        drops_replies, proxy.drop_replies_after = True, None
                    server.sendall(data)
                elif not drops_replies:
                    client.sendall(data)
