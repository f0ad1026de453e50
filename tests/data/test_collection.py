"""Downloads, from a server on loopback."""

import bz2
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gdlab import InputError
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec

SET = b"+1 1:1 3:2\n-1 2:1\n" * 50


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, length = self.server.reply
        self.server.asked.append(self.path)
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(no_real_downloads, monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GDLAB_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GDLAB_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        yield server
        server.shutdown()


def test_downloads_once(server, tmp_path):
    server.reply = (200, SET, len(SET))
    for _ in range(2):
        assert load(DataSpec(name="a9a")).split().train.X.shape == (100, 3)
    assert server.asked == ["/binary/a9a"]
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("a9a", SET)]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("a9a", (200, SET[:36], len(SET))),
        ("a9a", (200, SET[:40], None)),
        ("news20", (200, bz2.compress(SET)[:-9], None)),
        ("a9a", (200, b"<html>Sign in</html>\n", None)),
        ("a9a", (404, b"", 0)),
    ],
)
def test_failed_download_keeps_nothing_and_says_what_to_do(server, tmp_path, name, reply):
    server.reply = reply
    with pytest.raises(InputError) as caught:
        load(DataSpec(name=name))
    assert f"save it as {tmp_path / name}" in str(caught.value)
    assert caught.value.key == "data.name"
    assert not list(tmp_path.iterdir())


def test_no_network(server, tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise OSError("Network is unreachable")

    monkeypatch.setattr("socket.socket.connect", unreachable)
    with pytest.raises(InputError, match="binary/w8a and save it as"):
        load(DataSpec(name="w8a"))
    assert not list(tmp_path.iterdir())


def test_unknown_name_asks_no_server(server):
    with pytest.raises(InputError, match="Did you mean 'breast_cancer'"):
        load(DataSpec(name="breast-cancer"))
    with pytest.raises(InputError, match="data.path"):
        load(DataSpec(name="../a9a"))
    assert not server.asked
