"""A slow application to stand in front of: python3 app.py HOST:PORT

/products/N takes a second and says which call it was. /healthz answers at once.
"""

import itertools
import json
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

calls = itertools.count(1)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path.startswith("/products/"):
            call = next(calls)
            time.sleep(1)
            self.answer(200, {"path": self.path, "call": call})
        else:
            self.answer(200 if self.path == "/healthz" else 404, {})

    def answer(self, status, value):
        body = json.dumps(value).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


# A container's first process ignores a signal that it does not handle.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
host, port = sys.argv[1].split(":")
Server((host, int(port)), Handler).serve_forever()
