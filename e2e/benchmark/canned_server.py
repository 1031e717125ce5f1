"""An API server that serves objects as they are given, for clusters too large for a real one.

It lists, watches, creates and merges patches. It validates nothing, and nothing is scheduled.
"""

import json
import sys
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from queue import Empty, Queue
from typing import Any
from urllib.parse import parse_qs, urlparse

from workloads import Json


def merged(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    fields = target if isinstance(target, dict) else {}
    fields = fields | {key: merged(fields.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in fields.items() if value is not None}


class CannedServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        # As text, by plural and then by name.
        self.objects: dict[str, dict[str, str]] = defaultdict(dict)
        self.listings: dict[str, list[str]] = {}
        self.watches: dict[str, list[Queue[str]]] = defaultdict(list)
        self.versions = count(1)

    def handle_error(self, *_: object) -> None:
        """A client that ends drops its connections."""
        if not isinstance(sys.exception(), ConnectionError):
            traceback.print_exc()

    def put(self, plural: str, body: Json) -> str:
        name, version = body["metadata"]["name"], str(next(self.versions))
        body["metadata"] = {"uid": f"{plural}-{name}"} | body["metadata"] | {"resourceVersion": version}
        text = self.objects[plural][name] = json.dumps(body, separators=(",", ":"))
        for watch in self.watches[plural]:
            watch.put(f'{{"type":"MODIFIED","object":{text}}}\n')
        return text


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: CannedServer

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, text: str, status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def target(self) -> tuple[str, str | None]:
        """The plural, and the name if there is one."""
        parts = urlparse(self.path).path.split("/")
        parts = parts[3 if parts[1] == "api" else 4 :]
        parts = parts[2:] if parts[0] == "namespaces" and len(parts) > 2 else parts
        return parts[0], parts[1] if parts[1:] else None

    def body(self) -> Json:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self) -> None:
        if self.path == "/version":
            return self.reply('{"major":"1","minor":"34"}')
        (plural, name), query = self.target(), parse_qs(urlparse(self.path).query)
        held = self.server.objects[plural]
        if name in held:
            self.reply(held[name])
        elif name:
            self.reply('{"kind":"Status","status":"Failure","reason":"NotFound","code":404}', 404)
        elif "watch" in query:
            self.watch(plural, float(query["timeoutSeconds"][0]))
        elif (wanted := query.get("fieldSelector", [""])[0]).startswith("metadata.name="):
            self.reply(f'{{"metadata":{{}},"items":[{held.get(wanted.split("=")[1], "")}]}}')
        else:
            first = int(query.get("continue", ["0"])[0])
            if first == 0:
                self.server.listings[plural] = list(held.values())
            end = first + int(query.get("limit", [len(held)])[0])
            metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < len(held) else None})
            self.reply(
                f'{{"metadata":{metadata},"items":[{",".join(self.server.listings[plural][first:end])}]}}'
            )

    def watch(self, plural: str, seconds: float) -> None:
        lines: Queue[str] = Queue()
        self.server.watches[plural].append(lines)
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        end = time.monotonic() + seconds
        with suppress(Empty):
            while True:
                self.wfile.write(lines.get(timeout=max(0, end - time.monotonic())).encode())
        self.server.watches[plural].remove(lines)

    def do_POST(self) -> None:
        self.reply(self.server.put(self.target()[0], self.body()), 201)

    def do_PATCH(self) -> None:
        plural, name = self.target()
        held = json.loads(self.server.objects[plural][name or ""])
        self.reply(self.server.put(plural, merged(held, self.body())))
