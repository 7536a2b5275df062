"""What the real W&B client wrote to a folder, or sent to a stand-in for its server."""

import contextlib
import http.server
import json
import re
import struct
import threading
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER, _WHOLE, _LAST = 32768, 7, 1, 4


def _records(file):
    """The file is a LevelDB log of protocol buffers, after a header of its own."""
    data, at, parts = file.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(data):
        if (left := -at % _BLOCK) and left < _HEADER:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        parts, at = parts + data[at + _HEADER : at + _HEADER + size], at + _HEADER + size
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(parts)
            parts = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class OfflineRun:
    def __init__(self, file):
        self._records = list(_records(file))
        self.run = self.of_kind("run")[0]
        self.config = _values(self.run.config.update)
        self.history = [_values(row.item) for row in self.of_kind("history")]
        self.summary = _values(item for one in self.of_kind("summary") for item in one.update)

    def of_kind(self, kind):
        return [getattr(one, kind) for one in self._records if one.HasField(kind)]


def offline_runs(folder):
    """One for each process that worked on the run, oldest first."""
    return [OfflineRun(file) for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))]


class Server(http.server.ThreadingHTTPServer):
    """Answers on loopback with as little as the client accepts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.history, self.commands, self.seen = {}, {}, [], []
        self.stalls_uploads, self.closing = False, threading.Event()

    @contextlib.contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self:
            yield self
            self.closing.set()
            self.shutdown()

    def handle_error(self, request, client_address):
        """A client that has given up has closed its end."""

    def rows(self, run):
        return [json.loads(line) for _, line in sorted(self.history[run].items())]

    def answer(self, query, variables):
        self.seen.append((query[:60], str(variables)[:100]))
        entity = {"name": "team"}
        if "upsertBucket(" in query:
            name = variables.get("name") or variables["id"]
            self.runs.setdefault(name, {}).update({k: v for k, v in variables.items() if v})
            project = {"name": self.runs[name].get("project"), "entity": entity}
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "historyLineCount" in query:
            return {
                "model": {
                    "id": "1",
                    "name": "p",
                    "entity": entity,
                    "bucket": self._bucket(variables["name"]),
                }
            }
        if "createAgent(" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat(" in query:
            commands = [self.commands.pop()] if self.commands else []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if re.search(r"\bsweep\(", query):
            sweep = {"id": "1", "name": "s", "state": "RUNNING", "config": self.sweep_file}
            return {"project": {"sweep": sweep | {"runs": {"edges": []}}}}
        if "createRunFiles(" in query:
            files = [{"name": name, "uploadUrl": self.url} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}

    def _bucket(self, name):
        if name not in self.history:
            return None
        lines = [line for _, line in sorted(self.history[name].items())]
        counts = {"historyLineCount": len(lines), "eventsLineCount": 0, "logLineCount": 0}
        tails = {"historyTail": json.dumps(lines[-1:]), "eventsTail": "[]", "summaryMetrics": "{}"}
        return (
            {"id": name, "name": name, "config": "{}", "wandbConfig": '{"t": {}}'} | counts | tails
        )


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, reply = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        if self.path.endswith("/graphql"):
            asked = json.loads(body)
            reply = {"data": self.server.answer(asked["query"], asked.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            if self.server.stalls_uploads:
                self.server.closing.wait()
            if sent := json.loads(body).get("files", {}).get("wandb-history.jsonl"):
                lines = self.server.history.setdefault(self.path.split("/")[-2], {})
                lines.update(enumerate(sent["content"], sent["offset"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_PUT = do_POST  # noqa: N815

    def log_message(self, *_):
        """Quiet."""
