"""A small HTTP server on loopback, for stand-ins."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer(Exception):
    status: int
    content: object = b""
    headers: dict = field(default_factory=dict)


class Server:
    """`answer(method, target, headers, body)` gives an Answer, or None to hang up."""

    def __init__(self, answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if given := answer(self.command, self.path, self.headers, body):
                    content = given.content if isinstance(given.content, bytes) else json.dumps(given.content).encode()
                    self.send_response_only(given.status)
                    for name, value in (given.headers | {"content-length": len(content)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PATCH = respond

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
