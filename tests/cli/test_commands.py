"""The commands as a user meets them."""

import importlib
import tomllib
from pathlib import Path

import pytest

from mltk.cli.main import COMMANDS
from mltk.core import registry
from mltk.core.kinds import KINDS
from mltk.exports import bench


def test_train_export_predict_by_following_the_hints(cli):
    result = cli("train", "mlp", "--epochs", 5)
    assert "baseline" in result.stdout and "built-in example" in result.stderr
    assert result.stdout.endswith("Next: mltk export --onnx runs/mlp-penguins\n")
    assert cli("export", "--onnx").stdout == "runs/mlp-penguins/model.onnx\n"
    answers = cli("predict", "runs/mlp-penguins", "runs/mlp-penguins/example.csv").table()
    assert len(answers) == 344 and set(answers["prediction"]) == {"Adelie", "Chinstrap", "Gentoo"}


def test_json_is_all_that_is_printed(cli, penguins):
    penguins.to_csv("p.csv", index=False)
    result = cli(
        "train", "linear", "p.csv", "--target", "sex", "--test", "p.csv", "--epochs", 3, "--json"
    )
    assert result.json()["metrics"]["test"]["examples"] == 333
    assert "ignoring --epochs" in result.stderr


def test_the_light_commands_never_import_torch(python, shop_run, shop):
    shop.to_csv("shop.csv", index=False)
    built_in = [
        e.name for e in registry.entries(registry.FAMILIES).values() if e.package == "mltk-onnx"
    ]
    commands = [["--help"], *([name, "--help"] for name in COMMANDS)]
    commands += [[verb, name, "--help"] for verb in ("train", "check") for name in built_in]
    commands += [["plugins"], ["inspect", str(shop_run)]]
    commands += [[verb, str(shop_run), "shop.csv"] for verb in ("predict", "evaluate")]
    printed = python(f"""
        import sys
        from mltk.cli.main import main
        for command in {commands}:
            main(command, standalone_mode=False)
            assert not {{"torch", "onnx"}} & set(sys.modules), command
    """)
    assert "accuracy" in printed


def test_the_snippet_that_inspect_prints_runs(cli, python, shop_run):
    snippet = cli("inspect", shop_run).stdout.split("onnxruntime alone:")[1]
    assert "Stayed" in python(snippet) or "Left" in python(snippet)


def test_bench(cli, mass_run, monkeypatch):
    monkeypatch.setattr(bench, "_ROUNDS", 1)
    results = cli("bench", mass_run, "--json").json()
    assert [result["batch"] for result in results] == [1, 32, 1024]
    assert all(
        list(r) == ["batch", "torch_ms", "onnx_ms", "raw_ms"] and min(r.values()) > 0
        for r in results
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train mpl", "Did you mean 'mlp'?"),
        ("train --epochs 3 mlp", "Name the family first"),
        ("train mlp absent.csv --target y", "absent.csv does not exist"),
        ("train mlp --target Churn", "Give the data"),
        ("train mlp --resume", "no stopped 'mlp' run"),
        ("train mlp --config absent.toml", "Cannot read absent.toml"),
        ("export --onnx", "no finished run"),
        ("export --onnx .", "not a run"),
        ("predict absent.onnx absent.csv", "absent.onnx does not exist"),
        ("new My.Net", "lower-case letters"),
        ("new mlp", "is taken"),
    ],
)
def test_mistakes_get_a_line(cli, arguments, message):
    result = cli(*arguments.split(), fails=True)
    assert message in result.stderr.splitlines()[-1] and not result.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_passes_its_own_test(cli, install, monkeypatch, kind):
    cli("new", f"my-{kind}", "--kind", kind)
    folder = Path(f"mltk-my-{kind}").resolve()
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    [(name, module)] = project["entry-points"]["mltk.families"].items()
    install(project["name"], "mltk.families", name, "")
    monkeypatch.syspath_prepend(folder / "src")  # Ahead of the empty module.
    monkeypatch.syspath_prepend(folder / "tests")
    assert "--width N" in cli("train", name, "--help").stdout
    importlib.import_module(f"test_{module}").test_keeps_the_plugin_contract()
    assert "is taken" in cli("new", name, fails=True).stderr
