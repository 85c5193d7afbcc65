"""A stand-in for the hub on loopback, which serves a folder and notes what it sends."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_test"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        name, _, file = self.path.removeprefix("/api/models")[1:].partition("/resolve/main/")
        folder = self.server.folder / name
        if name.startswith("moved/"):
            return self.reply(
                302, Location=f"{self.server.storage}/org/{name[6:]}/resolve/main/{file}"
            )
        if name.endswith("gated") and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, **{"X-Error-Code": "GatedRepo"})
        if not folder.is_dir():
            return self.reply(401)
        if not file:
            files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
            siblings = [{"rfilename": path.as_posix()} for path in files]
            return self.reply(200, json.dumps({"id": name, "siblings": siblings}).encode())
        if not (folder / file).is_file():
            return self.reply(404)
        content = (folder / file).read_bytes()
        if asked := self.headers["Range"]:
            content = content[: int(asked.removeprefix("bytes=0-")) + 1]
        self.server.sent.append((f"{name}/{file}", len(content)))
        return self.reply(206 if asked else 200, content)

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # the client has refused a large file
            self.wfile.write(content)

    def log_message(self, *args):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.sent, server.tokens = folder, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
