"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop", **message):
    return 200, {"choices": [{"message": {"content": content, **message}, "finish_reason": finish_reason}]}


def failure(status, message="", **fields):
    return status, {"error": {"message": message, **fields}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name, "owned_by": self.server.owner} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        self.server.headers.append(dict(self.headers))
        reply = self.server.reply(request)
        if reply is not None:  # None hangs up.
            self.send(*(completion(reply) if isinstance(reply, str) else reply))

    def send(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", f"{self.server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(reply=lambda request: "A thing happens.", models=("toy",)):
    """Yield a server with `url` and `requests`. `reply` maps a request to a text, or to a status and a body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.models, server.requests = reply, models, []
        server.headers, server.owner = [], "library"
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
