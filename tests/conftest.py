import importlib
import io
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

import mltk
from mltk.cli.main import main
from mltk.core import registry
from mltk.core.kinds import KINDS
from mltk.core.report import page

settings.register_profile("mltk", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("mltk")

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def write_report():
    """Drawing takes a second a run, so only the tests that put this back get reports."""
    real, page.write = page.write, lambda *arguments: None
    return real


@pytest.fixture(scope="session")
def penguins():
    return KINDS["table"].schema.example("classify").data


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


@pytest.fixture
def python():
    """Runs a program in a new process, and returns what it printed."""

    def run(program):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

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
        registry.entries.cache_clear()

        def uninstall():
            (info / "entry_points.txt").unlink()
            registry.entries.cache_clear()

        return uninstall

    yield lay_out
    registry.entries.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)
