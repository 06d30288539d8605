"""`torchvq download`, against a server on the loopback address."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from torchvq.core.errors import TorchVQError
from torchvq.kernels import Compute
from torchvq.models.encoder import download, weights
from torchvq.systems.encoder import installed_encoder

PUBLISHED = bytes(range(256)) * 1000


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.path == "/stalls":
            self.server.closing.wait(5)
        elif self.path == "/garbled":
            self.wfile.write(b"no status line\r\n")
        elif self.path == "/moved":
            self.answer(302, b"", Location="/whole")
        elif self.path == "/endless":
            self.answer(200, b"")
            while True:
                self.wfile.write(PUBLISHED)
        else:
            bodies = {"/whole": PUBLISHED, "/cut": PUBLISHED[:100_000], "/wrong": PUBLISHED[::-1], "/empty": b""}
            status = 200 if self.path in bodies else 404
            self.answer(status, bodies.get(self.path, b""), **{"Content-Length": len(PUBLISHED)})

    def answer(self, status, body, **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """`server.offer(path)` makes that the publisher's address."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests = 0
        server.closing = threading.Event()
        server.handle_error = lambda *arguments: None
        server.offer = lambda path: monkeypatch.setattr(weights, "URL", f"http://127.0.0.1:{server.server_port}/{path}")
        server.offer("whole")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("TORCHVQ_MODELS", str(tmp_path / "new" / "models"))
        monkeypatch.setattr(weights, "SHA256", hashlib.sha256(PUBLISHED).hexdigest())
        monkeypatch.setattr(weights, "BYTES", len(PUBLISHED))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


def assert_says_what_to_put_where(finished):
    status, _, error = finished
    assert status == 2
    assert error.count("\n") == 1
    assert weights.URL in error
    assert str(weights.weights_file()) in error
    assert not list(weights.weights_file().parent.iterdir())


@pytest.mark.parametrize("path", ["whole", "moved"])
def test_downloads_once(command, server, path):
    server.offer(path)
    assert command("download")[0] == 0
    assert weights.require_installed().read_bytes() == PUBLISHED
    assert weights.weights_file().stat().st_mode & 0o044
    server.requests = 0
    status, _, error = command("download")
    assert (status, server.requests) == (0, 0)
    assert "already" in error


@pytest.mark.parametrize("path", ["cut", "wrong", "empty", "missing", "garbled", "endless", "stalls"])
def test_a_bad_download_installs_nothing(command, server, monkeypatch, path):
    server.offer(path)
    if path == "stalls":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    assert_says_what_to_put_where(command("download"))


def test_offline(command, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(weights, "URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/{weights.NAME}")
        assert_says_what_to_put_where(command("download"))


def test_an_interruption_leaves_nothing():
    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download.download(interrupt)
    assert not list(weights.weights_file().parent.iterdir())


def test_a_folder_that_cannot_be_made_is_named_before_any_download(command, server, tmp_path):
    (tmp_path / "new").touch()
    status, _, error = command("download")
    assert (status, server.requests) == (2, 0)
    assert "TORCHVQ_MODELS" in error


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", PUBLISHED[:-1] + b"?"], ids=["empty", "page", "bit"])
def test_a_wrong_file_is_refused_then_replaced(command, content):
    weights.weights_file().parent.mkdir(parents=True)
    weights.weights_file().write_bytes(content)
    with pytest.raises(TorchVQError, match=r"common\.pt is damaged, or is not the speaker encoder: run `torchvq down"):
        installed_encoder(Compute.choose("cpu"))
    assert command("download")[0] == 0
    assert weights.weights_file().read_bytes() == PUBLISHED


def test_the_default_folder_is_the_users_own(monkeypatch, tmp_path):
    monkeypatch.delenv("TORCHVQ_MODELS")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert weights.weights_file() == tmp_path / "torchvq" / weights.NAME
    with pytest.raises(TorchVQError, match="run `torchvq download` once"):
        weights.require_installed()
