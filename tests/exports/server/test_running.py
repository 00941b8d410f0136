"""The server as a process, and under a fuzzer."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import httpx2
import pytest

from mltk.exports.server import running


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.posix
def test_sigterm_finishes_what_is_in_flight(serving, stored, workers):
    with serving(stored / "text", "--workers", workers) as process:
        for _ in range(6):
            assert httpx2.post(f"{process.url}/predict", json="fine", timeout=60).status_code == 200
        metrics = httpx2.get(f"{process.url}/metrics").text
        assert 'status="200"} 6.0' in metrics
        assert 'mltk_batch_requests_sum{model="text"} 6.0' in metrics  # Not the warm-up.
        if sys.platform == "linux":
            assert float(re.search(r"\nprocess_resident_memory_bytes (\S+)", metrics)[1]) > 2**25
        with socket.create_connection(("127.0.0.1", httpx2.URL(process.url).port), 60) as link:
            link.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 6\r\n")
            link.sendall(b"Expect: 100-continue\r\n\r\n")
            reply = link.makefile("rb")
            assert b"100" in reply.readline()
            process.terminate()
            time.sleep(1)
            link.sendall(b'"good"')
            assert b'"prediction"' in reply.read()
        assert process.wait(60) == 0


def test_what_cannot_be_served(cli, stored, server):
    assert (
        "Choose another --port"
        in cli("serve", stored / "text", "--port", httpx2.URL(server).port, fails=True).stderr
    )
    assert (
        "would both be 'text'" in cli("serve", stored / "text", stored / "text", fails=True).stderr
    )


def test_serving_imports_neither_torch_nor_onnx(python, models):
    printed = python(f"""
        import sys, mltk
        mltk.make_app(*{list(map(str, models.values()))}, device="cpu")
        print(sorted({{"torch", "onnx", "sklearn", "scipy", "tokenizers"}} & set(sys.modules)))
    """)
    assert printed == "[]\n"


@pytest.mark.parametrize("examples", [4, pytest.param(100, marks=pytest.mark.matrix)])
def test_schemathesis(server, examples):
    """The server forgives more than its schema promises, so those two checks are left out."""
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [Path(sysconfig.get_path("scripts"), "schemathesis"), "run", f"{server}/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--seed", "0"]
    command += ["--max-examples", str(examples), "--phases", "examples,fuzzing"]
    command += ["--include-method", "POST", "--suppress-health-check", "all"]
    utf8 = {"env": os.environ | {"PYTHONUTF8": "1"}, "encoding": "utf-8"}  # It draws lines.
    done = subprocess.run(command, capture_output=True, **utf8, check=False)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.parametrize(
    ("host", "key", "flags", "refusal"),
    [
        *((host, "", [], "or pass --no-key") for host in ("0.0.0.0", "::", "", "0")),
        ("0.0.0.0", " ", [], "or pass --no-key"),
        ("0.0.0.0", "sesame", ["--no-key"], "contradicts"),
        ("0.0.0.0", "sesame", [], None),
        ("0.0.0.0", "", ["--no-key"], None),
        ("localhost", "", [], None),
    ],
)
def test_beyond_loopback_it_needs_a_key(cli, shop_run, monkeypatch, host, key, flags, refusal):
    bound, real = [], running._bound
    monkeypatch.setenv("MLTK_API_KEY", key)
    monkeypatch.setattr(running, "_bound", lambda at: bound.append(at) or real(("127.0.0.1", 0)))
    monkeypatch.setattr(running, "_run", lambda *_: None)
    said = cli("serve", shop_run, "--host", host, *flags, fails=bool(refusal)).stderr
    assert (refusal or "Serving") in said and bool(bound) == (not refusal)
