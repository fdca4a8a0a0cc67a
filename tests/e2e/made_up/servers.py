"""A made-up engine and a made-up router. Their flags, paths and gauge are like those of no real one."""

import argparse
import itertools
import json
import signal
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("program", choices=["parrot", "relay"])
parser.add_argument("--listen", type=int, required=True)
parser.add_argument("--at", required=True)
parser.add_argument("--says")
options = parser.parse_args()
perches, numbers = {}, itertools.count()


class Handler(BaseHTTPRequestHandler):
    def answer(self, text, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


class Parrot(Handler):
    def do_GET(self):
        self.answer("parrot_busy 0\n" if self.path == "/cage/gauges" else json.dumps(options.says))


class Relay(Handler):
    def do_GET(self):
        if self.path == "/perches":
            self.answer(json.dumps(perches))
        elif perches:
            self.answer(urllib.request.urlopen(min(perches.values()) + self.path).read().decode())
        else:
            self.answer("no engine", 503)

    def do_PUT(self):
        perches[str(next(numbers))] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["at"]
        self.answer("")

    def do_DELETE(self):
        del perches[self.path.removeprefix("/perches/")]
        self.answer("")


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
ThreadingHTTPServer((options.at, options.listen), Parrot if options.program == "parrot" else Relay).serve_forever()
