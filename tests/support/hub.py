"""A mock of the Hugging Face Hub on this machine, which serves directories as repositories."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

MODEL_ID = "some/model"


class MockHub(ThreadingHTTPServer):
    """It has the one repository MODEL_ID, and records each request as (method, path, Range header)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.directories: dict[str, Path] = {}
        self.commits: dict[str, str] = {}
        self.requests: list[tuple[str, str, str | None]] = []
        self.is_gated = False

    def publish(self, directory, revision="main"):
        """Make `directory` a new commit, point `revision` at it, and return its hash."""
        commit = hashlib.sha1(str(len(self.directories)).encode()).hexdigest()
        self.directories[commit] = directory
        self.commits |= {revision: commit, commit: commit}
        return commit

    def list_downloads(self):
        """Return the names of the files that were downloaded in full."""
        paths = [path for method, path, byte_range in self.requests if method == "GET" and not byte_range]
        return [path.split("/", 5)[5] for path in paths if "/resolve/" in path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        hub.requests.append((self.command, path, self.headers["Range"]))
        if f"/{MODEL_ID}" not in path:
            return self._reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        if path.startswith("/api/models/"):
            revision, name = path.partition("/revision/")[2] or "main", None
        else:
            revision, name = path.partition("/resolve/")[2].split("/", 1)
        if revision not in hub.commits:
            return self._reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        commit = hub.commits[revision]
        directory = hub.directories[commit]
        if name is None:
            names = [file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file()]
            listing = {"id": MODEL_ID, "sha": commit, "siblings": [{"rfilename": name} for name in names]}
            return self._reply(200, json.dumps(listing).encode(), {})
        if hub.is_gated:
            return self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        body = (directory / name).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        if byte_range := self.headers["Range"]:
            return self._reply(206, body[: int(byte_range.rpartition("-")[2]) + 1], headers)
        return self._reply(200, body, headers)

    do_HEAD = do_GET

    def _reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
