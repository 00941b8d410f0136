import ast
import contextlib
import importlib
import io
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from PIL import Image

import mltk
from mltk.cli.main import main
from mltk.core import registry
from mltk.core.analysis.report import page as report_page
from mltk.core.contract.family import load_family
from mltk.core.errors import naming_flags
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.training.config import resolve_config
from mltk.exports.onnx import verify
from mltk.exports.onnx.versions import oldest_onnxruntime
from mltk.exports.runtime.accelerated import Accelerated

RUNTIMES = Path(sys.prefix, "runtimes")
NODE = Path(__file__).parents[1] / "examples/node"

settings.register_profile("mltk", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("mltk")

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    needs_posix = item.get_closest_marker("posix") or "torchrun" in item.fixturenames
    if needs_posix and sys.platform == "win32":
        pytest.skip("not on Windows")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _messages_as_they_are_written():
    """test_errors.py tests how a flag in a message becomes a keyword."""
    with naming_flags():
        yield


@pytest.fixture(scope="session", autouse=True)
def write_report():
    """Drawing takes a second a run, so only the tests that put this back get reports."""
    real, report_page.write = report_page.write, lambda *arguments: None
    return real


@pytest.fixture(scope="session")
def penguins():
    return resolve_config(load_family("mlp"), {}, None).example.data


@pytest.fixture(scope="session")
def shop():
    """A table with every type of column, gaps in each, and two uneven classes."""
    random = np.random.default_rng(0)
    count = 600
    frame = pd.DataFrame(
        {
            "Age": random.integers(18, 80, count).astype(float),
            "Monthly Fee": random.lognormal(3, 1, count).round(2),
            "Plan": random.choice(["Basic", "Premium", "None", "Müller & Söhne"], count),
            "Joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 1500, count), "D"),
        }
    )
    risk = (frame["Age"] - 50) / 10 + 2 * (frame["Plan"] == "Basic") + random.normal(size=count)
    frame["Churn"] = np.where(risk > 2, "Left", "Stayed")
    for position, name in enumerate(["Age", "Plan", "Joined"]):
        frame.loc[position::20, name] = None
    return frame


@pytest.fixture(scope="session")
def shop_run(shop, tmp_path_factory):
    """An exported mlp. Tests that change a run copy this one."""
    run = mltk.train("mlp", shop, target="Churn", epochs=10, out=tmp_path_factory.mktemp("shop"))
    mltk.export(run)
    return run


@pytest.fixture(scope="session")
def mass_run(penguins, tmp_path_factory):
    """An exported linear regression."""
    run = mltk.train("linear", penguins, target="body_mass_g", out=tmp_path_factory.mktemp("mass"))
    mltk.export(run)
    return run


@pytest.fixture(scope="session")
def stored():
    """Runs of every kind, each with its exported file, as format 1 wrote them."""
    return Path(__file__).parent / "stored" / "format-1"


@pytest.fixture(scope="session")
def splits_alike():
    """Checks that an exported run, split as it is for a GPU, answers as the whole file does."""

    def check(run, device="cpu"):
        model, sample = mltk.load(run, device="cpu"), store.read_arrays(run / store.SAMPLE)
        proto, batching = onnx.load(model.path), model.spec.preprocessor.batching
        parts, whole = Accelerated(proto, model.spec, device, 3), Session(model.path.read_bytes())
        count, kept = len(batching.answer_counts(sample)), []
        for rows in ([0], [1, 2, 3], [4, 5, 6, 7], [3, 9, 1, 8, 2], [1]):
            feeds = batching.take(sample, np.array(rows) % count)
            kept.append((parts.run(feeds), whole.run(feeds)))
        feeds = batching.take(sample, np.arange(min(35, batching.largest)) % count)
        kept.append((parts.run_in_blocks(feeds), whole.run(feeds)))
        for found, wanted in kept:  # Only now: a buffer that was handed out would have changed.
            assert list(found) == list(wanted)
            for output, values in wanted.items():
                if values.dtype == object:
                    np.testing.assert_array_equal(found[output], values, strict=True)
                else:
                    assert found[output].shape == values.shape
                    np.testing.assert_allclose(found[output], values, 1e-4, 1e-4)
        return parts

    return check


@pytest.fixture
def cli():
    """Runs a command in this process, and insists on success unless told `fails=True`."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        result.json = lambda: json.loads(result.stdout)
        result.table = lambda: pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)
        return result

    return run


@pytest.fixture(scope="session")
def words_of():
    """Splits a suggested command into its arguments, as this system's shell would."""
    return lambda command: shlex.split(command.replace(os.sep, "/"))[1:]


@pytest.fixture
def python():
    """Runs a program in a new process, and returns what it printed."""

    def run(program):
        command = [sys.executable, "-X", "utf8", "-c", textwrap.dedent(program)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@contextlib.contextmanager
def _serving(*arguments, **environment):
    command = [sys.executable, "-m", "mltk", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            process.url = re.search(r"http://\S+", line)[0]
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serving():
    """Runs `mltk serve` on a free port of the loopback interface."""
    return _serving


@pytest.fixture
def torchrun():
    """Runs a program or a module in two processes, and insists on success."""

    def run(*words):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        command += ["--master-addr", "127.0.0.1", "--master-port", str(port), *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a one-module package out as pip would. Returns a function that uninstalls it."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    modules = []

    def lay_out(package, group, name, source, attribute=""):
        module = package.replace("-", "_")
        modules.append(module)
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        info = site / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}{attribute}\n")
        importlib.invalidate_caches()
        registry.installed.cache_clear()

        def uninstall():
            (info / "entry_points.txt").unlink()
            registry.installed.cache_clear()

        return uninstall

    yield lay_out
    registry.installed.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
        del sys.modules[name]


@pytest.fixture
def signal_kind(cli, install, monkeypatch):
    """Installs what `mltk new signal --data-kind` writes. Has its `source`, and `uninstall`."""
    cli("new", "signal", "--data-kind")
    uninstall = install("mltk-signal", "mltk.kinds", "signal", "", ":KIND")
    monkeypatch.syspath_prepend(source := Path("mltk-signal/src").resolve())
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # For a server's process.
    return SimpleNamespace(source=source / "mltk_signal", uninstall=uninstall)


@pytest.fixture
def other_runtime(tmp_path):
    """Asserts that pairs of a model and its feeds get this onnxruntime's answers from another.

    That is a release such as "1.17", or "web". `make runtimes` installs them; without, it skips.
    """

    def encode(values):
        listed = np.where(pd.isna(values), None, values).ravel().tolist()
        return "string" if values.dtype == object else values.dtype.name, listed, values.shape

    def check(version, cases):
        if not RUNTIMES.exists():
            pytest.skip("run make runtimes")
        assert (RUNTIMES / version).exists(), f"Add onnxruntime {version} to make runtimes."
        scripts = Path(__file__).parent / "runtimes"
        jobs = []
        for number, (model, feeds) in enumerate(cases):
            (path := tmp_path / f"other-{number}.onnx").write_bytes(model.SerializeToString())
            jobs.append([str(path), {name: encode(values) for name, values in feeds.items()}])
        if version == "web":  # Optimising its WebAssembly would take longer than the runs.
            command = ["node", "--liftoff-only", scripts / "run.cjs"]
        else:
            command = [sys.executable, "-S", scripts / "run.py"]
        paths = {
            "PYTHONPATH": f"{RUNTIMES / version}{os.pathsep}{RUNTIMES / 'numpy'}",
            "NODE_PATH": str(RUNTIMES / "web/node_modules"),
        }
        reply = json.loads(
            subprocess.check_output(
                command, input=json.dumps(jobs).encode(), env=os.environ | paths
            )
        )
        assert reply["version"].startswith(version)
        for (model, feeds), outputs in zip(cases, reply["results"], strict=True):
            expected = Session(model.SerializeToString()).run(feeds).values()
            for values, wanted in zip(outputs, expected, strict=True):
                flat = wanted.ravel().tolist()
                assert values == (
                    flat if wanted.dtype == object else pytest.approx(flat, abs=1e-3, rel=1e-4)
                )

    return check


@pytest.fixture
def _also_on_the_oldest_runtime(other_runtime, monkeypatch):
    """Each graph that is verified must also run on the onnxruntime that it names as its oldest."""
    check_sizes = verify.check_sizes

    def check_both(candidate, session):
        batches = [candidate.take(np.arange(size) % candidate.count) for size in (1, 3)]
        other_runtime(oldest_onnxruntime(candidate.proto), [(candidate.proto, b) for b in batches])
        return check_sizes(candidate, session)

    if RUNTIMES.exists():
        monkeypatch.setattr(verify, "check_sizes", check_both)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (shutil.which("chromium") or os.environ.get("CI")):
        pytest.skip("run make browser")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """A tab as wide as a phone. Its scripts must not fail, nor ask anything of another host."""
    with browser.new_context(viewport={"width": 360, "height": 700}) as context:
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
        assert not faults
        assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in asked)


@pytest.fixture
def programs_run(cli):
    """Runs what `inspect --code` prints, holds it to its last lines, and returns what it printed.

    Node's program is run if `make node-example` has installed its package.
    """

    def printed_by(language, program):
        if language == "node":
            command = ["node", "--input-type", "module"]
            return subprocess.check_output(command, input=program.encode(), cwd=NODE).decode()
        assert set(re.findall(r"(?m)^import (\w+)", program)) == {"json", "numpy", "onnxruntime"}
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(program, {})
        return stream.getvalue()

    def outputs(lines, read):
        parts = (re.fullmatch(r"(?s)(.+?) (\[[\d, ]*\]) (\[.*\])", line).groups() for line in lines)
        return {name: (json.loads(shape), read(values)) for name, shape, values in parts}

    def check(model):
        for language in ["python", "node"] if (NODE / "node_modules").exists() else ["python"]:
            program = cli("inspect", Path(model).resolve(), "--code", language).stdout
            _, *lines = program.rsplit(" Expect ", 1)[1].splitlines()
            wanted = outputs((line.split(" ", 1)[1] for line in lines), json.loads)
            printed = printed_by(language, program)
            read = json.loads if language == "node" else ast.literal_eval
            found = outputs(printed.split("\n")[-1 - len(wanted) : -1], read)
            for name, (shape, values) in wanted.items():
                near = [pytest.approx(v, 1e-3, 1e-4) if type(v) is float else v for v in values]
                assert found[name] == (shape, near)
            yield printed

    return lambda model: list(check(model))


@pytest.fixture
def takes_every_mode():
    """Checks that a file answers grey, RGB and RGBA pixels as predict does their files."""

    def check(path):
        model, session = mltk.load(path), Session(Path(path).read_bytes())
        rgba = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 4), np.uint8))
        for image in map(rgba.convert, ("L", "RGB", "RGBA")):
            image.save("mode.png")
            [(_, wanted)] = model.stream_answers("mode.png", (), {})
            found = session.run({"image": np.asarray(image).reshape(1, 30, 40, -1)})
            for name, values in wanted.items():
                np.testing.assert_array_equal(found[name], values)

    return check
