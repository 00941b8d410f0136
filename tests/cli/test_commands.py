"""The commands as a user meets them."""

import importlib
import re
import sys
import tomllib
from importlib.metadata import metadata
from pathlib import Path

import click
import pytest
import torch
from click.testing import CliRunner

import mltk
from mltk.cli.main import COMMANDS, main
from mltk.cli.printing import print_scores
from mltk.core import registry, timing
from mltk.core.contract.kind import KINDS
from mltk.core.runs.loading import load_run


def test_train_export_predict_by_following_the_hints(cli):
    result = cli("train", "mlp", "--epochs", 5)
    assert "baseline" in result.stdout and "built-in example" in result.stderr
    assert result.stdout.endswith(f"Next: mltk export --onnx {Path('runs/mlp-penguins')}\n")
    assert cli("export", "--onnx").stdout == f"{Path('runs/mlp-penguins/model.onnx')}\n"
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
    on_cpu = [str(shop_run), "shop.csv", "--device", "cpu"]  # A GPU needs onnx, to split the file.
    commands += [[verb, *on_cpu] for verb in ("predict", "evaluate")]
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
    monkeypatch.setattr(timing, "_ROUNDS", 1)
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
        ("train cnn --flip --no-flip", "--flip contradicts --no-flip"),
        ("train --plugin a.py --plugin=b.py", "--plugin is given 2 times"),
        ("predict m d -o a.csv --output=b.csv", "--output is given 2 times"),
    ],
)
def test_mistakes_get_a_line(cli, arguments, message):
    result = cli(*arguments.split(), fails=True)
    assert message in result.stderr.splitlines()[-1] and not result.stdout


def test_every_flag_with_one_value_refuses_two(cli):
    context, tried = click.Context(main), set()
    for words in [[name] for name in COMMANDS] + [["train", "nat"], ["check", "mlp"]]:
        command = main
        for word in words:
            command = command.get_command(context, word)
        for option in command.params:
            if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
                flag = max(option.opts, key=len)
                twice = [flag, *"1" * option.nargs] * 2
                assert f"{flag} is given 2 times" in cli(*words, *twice, fails=True).stderr
                tried.add(flag)
    assert {"--epochs", "--pair", "--port", "--out", "--output", "--encoding"} <= tried
    for flag in ("--beam", "--threshold", "--precision"):  # These come from plugins and heads.
        assert f"{flag} is given 2" in cli("export", flag, 2, flag, 3, fails=True).stderr


def test_what_may_be_repeated(cli, stored):
    data, keep = stored / "table/example.csv", ["--keep", "sex", "--keep", "year"]
    answers = cli("predict", stored / "table", data, *keep, "--missing", "--missing").table()
    assert list(answers)[-2:] == ["sex", "year"]
    assert cli("inspect", stored / "table", "--json", "--json").json()["family"] == "mlp"


def test_a_config_file_cannot_set_an_option_twice(cli):
    Path("twice.toml").write_text("batch-size = 8\nbatch_size = 16\n")
    assert "'batch_size' twice" in cli("train", "mlp", "--config", "twice.toml", fails=True).stderr


def test_output_that_the_streams_encoding_cannot_spell(penguins, python):
    def run(*words):
        result = CliRunner("cp1252").invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    frame = penguins.rename(columns={"sex": "性别", "island": "Île"})
    frame.replace({"male": "雄", "female": "雌"}).to_csv("企鹅.csv", index=False)
    run("train", "gaussian", "企鹅.csv", "--target", "性别", "--out", "模型", "--onnx")
    assert r"\u96" in run("evaluate", "模型", "企鹅.csv").stdout
    about, snippet = run("inspect", "模型").stdout.split("onnxruntime alone:")
    assert r"\u6027\u522b" in about and "Île" in about
    assert "probabilities" in snippet and python(snippet)
    assert "雄" in run("predict", "模型", "企鹅.csv").stdout_bytes.decode()  # CSV is UTF-8.


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[pytest.mark.matrix] * (k not in ("table", "text"))) for k in KINDS],
)
def test_a_new_plugin_passes_its_own_test(cli, install, monkeypatch, kind):
    cli("new", f"my-{kind}", "--kind", kind)
    folder = Path(f"mltk-my-{kind}").resolve()
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    [(name, module)] = project["entry-points"]["mltk.families"].items()
    install(project["name"], "mltk.families", name, "")
    monkeypatch.syspath_prepend(folder / "src")  # Ahead of the empty module.
    monkeypatch.syspath_prepend(folder / "tests")
    usage = cli("train", name, "--help").stdout
    assert "--width N" in usage and "--interval" in usage  # A head that it does not list.
    importlib.import_module(f"test_{module}").test_keeps_the_plugin_contract()
    assert "is taken" in cli("new", name, fails=True).stderr


def test_a_new_head_has_its_option_loss_and_metric(cli, install, monkeypatch, penguins):
    assert "mltk check --head my-task" in cli("new", "my-task", "--head").stdout
    project = tomllib.loads(Path("mltk-my-task/pyproject.toml").read_text("utf-8"))["project"]
    assert project["entry-points"] == {"mltk.heads": {"my-task": "mltk_my_task:Head"}}
    install(project["name"], "mltk.heads", "my-task", "", ":Head")
    monkeypatch.syspath_prepend(Path("mltk-my-task/src").resolve())
    assert "--head my-task" in cli("check", "my-task", fails=True).stderr
    run = mltk.train("mlp", penguins, target="body_mass_g", delta=0.2, epochs=1)
    assert run.metrics["valid"]["median_error"] > 0
    head = load_run(run).spec.head
    assert head.loss(torch.tensor([[3.0]]), torch.zeros(1)) == pytest.approx(0.2 * (3 - 0.1))


def test_help_cuts_no_summary_short(cli):
    assert "..." not in cli("--help").stdout.split("Commands:")[1]


def test_each_missing_extra_is_named_with_its_command(cli, monkeypatch, penguins):
    for module in ("transformers", "rdkit", "mlflow", "tensorboard", "soundfile"):
        monkeypatch.setitem(sys.modules, module, None)  # As if it were not installed.
    extras = metadata("mltk-onnx").get_all("Provides-Extra")
    install = {name: f'pip install "mltk-onnx[{name}]"' for name in extras if name != "dev"}
    checks = {check["name"]: check["mend"] for check in cli("doctor", "--json").json()}
    assert checks.items() >= install.items()

    assert install["pretrained"] in cli("train", "cnn", "--pretrained", fails=True).stderr
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    assert cli("train", "gaussian").stderr.count(install["mlflow"]) == 1
    Path("tags.conll").write_text("Ann\tB-PER\nsings\tO\n\n" * 10)
    result = cli("train", "auto", "tags.conll", "--epochs", 1, "--processes", 1)
    assert result.stderr.count(install["pretrained"]) == 1


def test_help_lists_a_kinds_own_flags_under_its_name(cli):
    sections = dict(re.findall(r"^(\w.*):\n((?: .*\n)+)", cli("train", "auto", "-h").stdout, re.M))
    assert "--flip" in sections["Image data"] and "--horizon" in sections["Forecast data"]
    assert "--id " in sections["Data"] and "300]" in sections["Most used"]


def test_plugins_lists_the_tasks_that_a_family_gets_for_nothing(cli):
    lines = {line.split()[0]: line for line in cli("plugins").stdout.splitlines() if line}
    assert "multilabel" in lines["mlp"] and "multilabel" not in lines["gaussian"]


def test_a_metric_has_one_format_and_two_models_share_their_baseline(capsys):
    baseline = {"rmse": 3141.2, "r2": -0.00004, "tiny": 0.5}
    model = {"rmse": 890.4786, "r2": 0.9, "tiny": 0.00002, "examples": 1200, "baseline": baseline}
    print_scores({"model": model, "against": model})
    header, _, *rows = map(str.split, capsys.readouterr().out.splitlines())
    assert header == ["model", "against", "baseline"]
    assert rows == [
        ["rmse", "890.5", "890.5", "3,141.2"],
        ["r2", "0.9000", "0.9000", "0.0000"],
        ["tiny", "2e-05", "2e-05", "0.5000"],
        ["examples", "1,200", "1,200", "-"],
    ]


def test_data_after_a_bare_pretrained_is_named_as_the_mistake(cli):
    Path("tickets.csv").write_text("text,intent\nHello,greet\n")
    result = cli("train", "auto", "--pretrained", "tickets.csv", "--target", "intent", fails=True)
    assert "--pretrained took tickets.csv for a model" in result.stderr
