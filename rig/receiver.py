"""A webhook receiver on loopback. As a script, it appends each body to a file."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self, port=0, on_body=lambda path, body: None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.on_body = on_body
        self.requests = []
        self.statuses = []  # for the next requests; then 200
        self.retry_after = None  # the header's value
        self.answering = threading.Event()
        self.answering.set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        self.server.on_body(self.path, body)
        self.server.answering.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Location", "/elsewhere")
        if self.server.retry_after is not None:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def log_message(self, *_arguments):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()


if __name__ == "__main__":
    with open(sys.argv[2], "a", buffering=1) as bodies:
        server = Receiver(
            int(sys.argv[1]), lambda *request: print(json.dumps(request), file=bodies)
        )
        print("listening", flush=True)
        server.serve_forever()
