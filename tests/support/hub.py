"""A stand-in for Hugging Face on loopback. Large files are redirected to a second server."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "owner/model-GGUF"
PAGE = 3


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        self.server.answer(self, unquote(urlsplit(self.path).path))

    do_HEAD = do_GET  # noqa: N815


def serve(answer):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answer, server.requests = answer, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


class Hub:
    def __init__(self):
        self.files = {}
        self.commit = "c" * 40
        self.token = None  # that every request must have
        self.next_page_at = None  # another server's URL
        self.spoil = lambda data: data
        self.budget = None  # bytes that the storage sends before it fails
        self.most_at_once = None  # bytes after which it breaks each connection
        self.resumes = True
        self.needs_range = False  # as the real storage does for a very large file
        self.revisions = {}  # name: (commit, files), besides main
        self.api, self.storage = serve(self.answer), serve(self.send_file)
        self.storage.url = self.storage.url.replace("127.0.0.1", "localhost")  # another host

    def close(self):
        for server in (self.api, self.storage):
            server.shutdown()
            server.server_close()

    def at(self, revision):
        """The commit and the files of a branch, a tag or a commit."""
        known = [("main", (self.commit, self.files)), *self.revisions.items()]
        return next((it for name, it in known if revision in {name, it[0]}), (None, {}))

    def entry(self, path, data):
        entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
        large = {"oid": sha256(data), "size": len(data), "pointerSize": 130}
        return entry | ({"lfs": large} if path.endswith(".gguf") else {})

    def list_files(self, request, path):
        first = int(parse_qs(urlsplit(request.path).query).get("cursor", [0])[0])
        _, files = self.at(path.rpartition("/")[2])
        page = [self.entry(name, files[name]) for name in list(files)[first : first + PAGE]]
        link = f'<{self.next_page_at or self.api.url}{path}?cursor={first + PAGE}>; rel="next"'
        more = first + PAGE < len(files)
        request.reply(200, json.dumps(page).encode(), {"Link": link} if more else {})

    def resolve(self, request, revision, name):
        commit, files = self.at(revision)
        if name not in files:
            return request.reply(404)
        data = files[name]
        headers = {"X-Repo-Commit": commit}
        if not name.endswith(".gguf"):
            return request.reply(200, self.spoil(data), headers | {"ETag": f'"{git_hash(data)}"'})
        headers |= {"X-Linked-ETag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
        location = f"{self.storage.url}/{commit}/{quote(name)}"
        return request.reply(302, b"", headers | {"Location": location})

    def answer(self, request, path):
        api = f"/api/models/{REPOSITORY}"
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            request.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        elif path.startswith(f"{api}/revision/"):
            commit, files = self.at(unquote(urlsplit(request.path).path.rpartition("/")[2]))
            siblings = [{"rfilename": name} for name in files]
            info = {"id": REPOSITORY, "sha": commit, "siblings": siblings}
            request.reply(200 if commit else 404, json.dumps(info).encode())
        elif path.startswith(f"{api}/tree/"):
            self.list_files(request, path)
        elif path.startswith(f"/{REPOSITORY}/resolve/"):
            self.resolve(request, *path.split("/", 5)[4:])
        else:
            request.reply(404)

    def send_file(self, request, path):
        _, commit, name = path.split("/", 2)
        data = self.spoil(self.at(commit)[1][name])
        if self.needs_range and not request.headers["Range"]:
            return request.reply(400)
        if self.budget == 0:
            return request.reply(403)
        asked = request.headers["Range"] if self.resumes else None
        first = int(asked.removeprefix("bytes=").split("-")[0]) if asked else 0
        headers = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"} if asked else {}
        sent, self.budget = self.budget or self.most_at_once, self.budget and 0
        return request.reply(206 if asked else 200, data[first:], headers, sent)
