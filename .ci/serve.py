"""Starts `mltk serve` where torch is not installed, and asks each model about its example."""

import importlib.util
import io
import json
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

import openpyxl

assert importlib.util.find_spec("torch") is None
fetch = build_opener(ProxyHandler({})).open
command = ["mltk", "serve", *sys.argv[1:], "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        assert server.stderr
        for line in server.stderr:
            print(line, end="")
            if line.startswith("Serving"):
                break
        else:
            sys.exit("The server did not start.")
        url = line.split()[-1]
        for model in json.load(fetch(f"{url}/models")):
            body = json.dumps(model["example"]).encode()
            answer = json.load(fetch(f"{url}/models/{model['name']}/predict", body))
            print(model["name"], answer["prediction"])
            if model["name"] == "table":
                book = openpyxl.Workbook()
                for row in zip(*model["example"].items(), strict=True):
                    book.active.append(row)
                book.save(content := io.BytesIO())
                sent = Request(f"{url}/models/table/upload", content.getvalue())
                sent.add_header("Content-Type", "application/octet-stream")
                assert str(answer["prediction"]) in fetch(sent).read().decode()
    finally:
        server.terminate()
