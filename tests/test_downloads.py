import hashlib
import http.server
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import wait_for

from wrn_train.data.download import Remote
from wrn_train.errors import DataMissing

CONTENT = bytes(range(256)) * 12_000
REMOTE = Remote("unused", "data.bin", hashlib.md5(CONTENT).hexdigest())


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(requests=0, body=CONTENT, go_on=threading.Event())
    state.go_on.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(state.body[:2_000_000])
            state.go_on.wait(60)
            self.wfile.write(state.body[2_000_000:])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WRN_TRAIN_MIRROR", f"http://127.0.0.1:{listening.server_port}")
        monkeypatch.setenv("WRN_TRAIN_CACHE", "cache")
        yield state
        state.go_on.set()
        listening.shutdown()


def cached_files():
    return [path.name for path in Path("cache").iterdir() if path.suffix != ".lock"]


def test_concurrent_downloads_fetch_once(server):
    with ThreadPoolExecutor(4) as pool:
        assert all(path.read_bytes() == CONTENT for path in pool.map(lambda _: REMOTE.fetch(), range(4)))
    assert server.requests == 1
    assert cached_files() == ["data.bin"]


@pytest.mark.parametrize(
    ("body", "named"), [(CONTENT[:1000], "ended after"), (CONTENT[::-1], "checksum")], ids=["cut", "wrong"]
)
def test_a_bad_download_leaves_nothing(server, body, named):
    server.body = body
    with pytest.raises(DataMissing, match=named):
        REMOTE.fetch()
    assert cached_files() == []


def test_a_killed_download_is_done_again(server):
    server.go_on.clear()
    process = subprocess.Popen(
        [sys.executable, "-c", f"from wrn_train.data.download import Remote; {REMOTE!r}.fetch()"]
    )
    wait_for(lambda: any(path.stat().st_size for path in Path("cache").glob(".*.partial")))
    process.kill()
    process.wait()
    assert not REMOTE.path.exists()
    server.go_on.set()
    assert REMOTE.fetch().read_bytes() == CONTENT
    assert cached_files() == ["data.bin"]


@pytest.mark.parametrize(("data", "file"), [("cifar100", "cifar-100-python.tar.gz"), ("svhn", "train_32x32.mat")])
def test_without_a_network_the_message_says_what_to_put_where(cli, data, file):
    cli("wrn-train", "model=wrn16_4", f"data={data}").refused(file, os.environ["WRN_TRAIN_CACHE"], "data.root")
    assert not Path("runs").exists()
