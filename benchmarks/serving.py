"""`mltk serve` on the adult model against FastAPI, with wrk on loopback; and a long mixed load."""

import asyncio
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments

import mltk

_HERE = Path(__file__).parent
_UVICORN = ["-m", "uvicorn", "--app-dir", str(_HERE), "--factory", "--no-access-log"]
PEERS = {
    "FastAPI, default": [*_UVICORN, "serving_peers:default", "--loop", "asyncio", "--http", "h11"],
    "FastAPI, tuned": [*_UVICORN, "serving_peers:tuned", "--loop", "uvloop", "--http", "httptools"],
}
_UNITS = {"us": 0.001, "ms": 1, "s": 1000}
_ROUNDS, _SECONDS, _MIXED = 3, 3, 200_000


@contextlib.contextmanager
def running(name: str, *models: Path) -> Iterator[tuple[int, int]]:
    """Gives the port and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = PEERS.get(name) or ["-m", "mltk", "serve", *map(str, models)]
    environment = os.environ | {"MODEL": str(models[0])}
    with subprocess.Popen(
        [sys.executable, *words, "--port", str(port)], env=environment, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, process.pid
        finally:
            process.terminate()


def wrk(port: int, connections: int, script: Path) -> tuple[float, ...]:
    """Requests a second, and the median and the 99th percentile in milliseconds."""
    words = ["wrk", "-t1", f"-c{connections}", f"-d{_SECONDS}", "--latency", "-s", str(script)]
    text = subprocess.check_output([*words, f"http://127.0.0.1:{port}/predict"], text=True)
    assert "Non-2xx" not in text and "Socket errors" not in text, text
    waits = [float(n) * _UNITS[unit] for n, unit in re.findall(r" (?:50|99)% +([\d.]+)(\w+)", text)]
    return float(re.findall(r"Requests/sec: +([\d.]+)", text)[0]), *waits


def write_script(rows: list[dict[str, Any]], folder: Path) -> Path:
    bodies = ",\n".join(f"[==[{json.dumps(row)}]==]" for row in rows[:500])
    (script := folder / "rows.lua").write_text(
        f"local bodies, made, n = {{{bodies}}}, {{}}, 0\n"
        "function init() for i, body in ipairs(bodies) do\n"
        '  made[i] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)\n'
        "end end\n"
        "function request() n = n % #made + 1 return made[n] end\n"
    )
    return script


def against_peers(model: Path, script: Path) -> None:
    with contextlib.ExitStack() as stack:
        ports = {n: stack.enter_context(running(n, model))[0] for n in [*PEERS, "mltk serve"]}
        for connections in (64, 1):
            rounds = [
                {n: wrk(p, connections, script) for n, p in ports.items()} for _ in range(_ROUNDS)
            ]
            for name in ports:
                rate, p50, p99 = map(
                    statistics.median, zip(*(r[name] for r in rounds), strict=True)
                )
                print(
                    f"{connections} connections, {name}: {rate:,.0f} a second, p50 {p50:.2f} ms, "
                    f"p99 {p99:.2f} ms",
                    flush=True,
                )


async def mixed(port: int, pid: int, rows: list[dict[str, Any]], wanted: pd.DataFrame) -> None:
    """One request in five is bad, in one of four ways. Every reply is checked."""
    chances, numbers, memory = wanted.iloc[:, 1].tolist(), iter(range(_MIXED)), []
    faults = [{"age": "x"}, {"age": [1]}, {"age": 1e300}, None]

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            place, bad, fault = number % len(rows), number % 5 == 0, faults[number // 5 % 4]
            body = json.dumps(rows[place] | (fault or {}) if bad else rows[place]).encode()
            body = body[:-1] if bad and fault is None else body
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
                + body
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = json.loads(
                await reader.readexactly(int(re.findall(rb"length: (\d+)", head)[0]))
            )
            if bad:
                assert head[9:10] == b"4" and ("'age'" if fault else "JSON") in reply["error"]
            else:
                assert abs(next(iter(reply["probabilities"].values())) - chances[place]) < 1e-5
            if (number + 1) % (_MIXED // 10) == 0:
                status = Path(f"/proc/{pid}/status").read_text()
                memory.append(round(int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1000))
        writer.close()

    await asyncio.gather(*(connection() for _ in range(64)))
    print(f"{_MIXED:,} replies were right. Megabytes after each tenth: {memory}")


def main() -> None:
    parser = arguments(__doc__, ["peers", "mixed"])
    parser.add_argument("--model", type=Path, help="an exported mlp of adult, to save training one")
    given = parser.parse_args()
    test = pd.read_csv(given.data / "adult/test.csv.gz").drop(columns="income")
    with tempfile.TemporaryDirectory() as folder:
        train = given.data / "adult/train.csv.gz"
        model = given.model or mltk.export(mltk.train("mlp", train, target="income", out=folder))
        rows = json.loads(test.to_json(orient="records"))
        script = write_script(rows, Path(folder))
        if "peers" in given.only:
            against_peers(model, script)
        if "mixed" in given.only:
            with running("mltk serve", model) as (port, pid):
                asyncio.run(mixed(port, pid, rows, mltk.load(model).predict(test)))


if __name__ == "__main__":
    main()
