"""The server as a process, under a fuzzer, and in a browser."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import mltk


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_what_is_in_flight(serving, stored, workers):
    with serving(stored / "text", "--workers", workers) as process:
        for _ in range(6):
            assert httpx2.post(f"{process.url}/predict", json="fine", timeout=60).status_code == 200
        assert 'status="200"} 6.0' in httpx2.get(f"{process.url}/metrics").text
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
        mltk.make_app(*{list(map(str, models.values()))})
        print(sorted({{"torch", "onnx", "sklearn", "scipy", "tokenizers"}} & set(sys.modules)))
    """)
    assert printed == "[]\n"


@pytest.mark.parametrize("examples", [4, pytest.param(100, marks=pytest.mark.matrix)])
def test_schemathesis(server, examples):
    """The server forgives more than its schema promises, so those two checks are left out."""
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server}/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--seed", "0"]
    command += ["--max-examples", str(examples), "--phases", "examples,fuzzing"]
    command += ["--include-method", "POST", "--suppress-health-check", "all"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_the_page(serving, stored, penguins):
    markup = "<img src=x onerror=document.title=1>"
    frame = penguins.rename(columns={"sex": markup}).replace({"Gentoo": markup, "Dream": markup})
    run = mltk.train("gaussian", frame, target="species", out="b#&?d")
    mltk.export(run)
    Image.new("RGB", (20, 20)).save("black.png")
    others = [stored / name for name in ("image", "words", "nodes")]
    with serving(run, *others, MLTK_API_KEY="sesame") as process, sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(process.url)
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Use it").click()
        row = {"bill_depth_mm": "14", "flipper_length_mm": "220", "body_mass_g": "5200"}
        for name, value in row.items():
            page.get_by_label(name).fill(value)
        predict = page.get_by_role("button", name="Predict")
        predict.click()
        expect(page.locator("h2")).to_have_text(markup)
        sent = json.loads(page.locator("#request").text_content().split("\n\n")[1])
        chance = mltk.load(run).predict(pd.DataFrame([sent]))[f"probability_{markup}"][0]
        expect(page.locator(".bar").first).to_have_text(f"{markup}{chance:.1%}")
        assert not page.locator("img").count() and page.title() == "b#&?d"
        page.get_by_label("year").fill("soon")
        predict.click()
        expect(page.locator(".error")).to_contain_text("'soon' is not a number")
        for name, bars in (("image", 10), ("words", 3), ("nodes", 2)):
            page.locator("#model").select_option(name)
            if name == "image":
                page.locator("input[type=file]").set_input_files("black.png")
            predict.click()
            expect(page.locator(".bar")).to_have_count(bars)
        assert all(url.startswith((process.url, "data:")) for url in asked)
