"""Starts `mltk serve` where torch is not installed, and asks each model about its example."""

import importlib.util
import json
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

assert importlib.util.find_spec("torch") is None
fetch = build_opener(ProxyHandler({})).open
command = ["mltk", "serve", *sys.argv[1:], "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        assert server.stderr
        url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        for model in json.load(fetch(f"{url}/models")):
            body = json.dumps(model["example"]).encode()
            answer = json.load(fetch(f"{url}/models/{model['name']}/predict", body))
            print(model["name"], answer["prediction"])
    finally:
        server.terminate()
