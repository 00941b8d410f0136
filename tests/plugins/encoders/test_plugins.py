"""Encoders as plugins: somebody else's, and the wrapper of `transformers`."""

import json
import re
import shutil
import sys
from pathlib import Path
from unicodedata import normalize

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers

import mltk
from mltk.core.contract.encoder import build_encoder, find_encoder
from mltk.core.contract.published import Checkpoint, Origin
from mltk.core.runs.loading import load_run
from mltk.plugins import fetch_encoder

ROOT = Path(__file__).parents[3]


def test_the_manuals_encoder_trains_and_its_file_outlives_it(install, cli):
    source = re.search(
        "```python([^`]*class Patches.*?)```",
        (ROOT / "docs/guides/plugins.md").read_text("utf-8"),
        re.S,
    )[1]
    uninstall = install("mltk-patches", "mltk.encoders", "patches", source, ":Patches")
    install("mltk-broken", "mltk.encoders", "broken", "1 / 0")
    listed = cli("plugins").stdout
    assert (
        re.search("Encoders: bag, bert, .*patches .mltk-patches", listed) and "Broken enc" in listed
    )
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps({"model_type": "patches", "width": 4}))
    weights = {"embed.weight": torch.full((4, 3, 8, 8), 0.01), "embed.bias": torch.full((4,), 4.0)}
    safetensors.torch.save_file(weights, "model/model.safetensors")
    shades = np.random.default_rng(0).integers(0, 50, (20, 4)) + np.tile([[0], [200]], (10, 1))
    table = pd.DataFrame(shades).add_prefix("pixel").assign(label=["dark", "light"] * 10)
    run = mltk.train("cnn", table, target="label", image_shape="2x2", pretrained="model", epochs=1)
    path = mltk.export(run)
    uninstall()
    assert mltk.load(path).evaluate(table)["accuracy"] == 1
    with pytest.raises(mltk.MltkError, match="needs the encoder 'patches'"):
        load_run(run)


def library_vectors(source, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source)
    with torch.no_grad():
        states = [model(torch.tensor([tokenizer.encode(text)]))[0] for text in texts]
    return torch.cat([each.mean(1) for each in states])


def assert_file_is_the_librarys_model(run, source, texts):
    expected = load_run(run).model.read(library_vectors(source, texts)).softmax(1).detach()
    session = onnxruntime.InferenceSession(mltk.export(run))

    def answers(some):
        return session.run(["probabilities"], {"text": np.array(some, object)})[0]

    np.testing.assert_allclose(answers(texts), expected, atol=2e-4)
    np.testing.assert_allclose(answers(texts), [answers([text])[0] for text in texts], atol=1e-4)


def test_a_wrapped_encoder_exports_with_its_source_gone(text_model, texts, tmp_path, monkeypatch):
    folder = shutil.copytree(text_model("modernbert"), tmp_path / "private")
    stated = json.loads((folder / "config.json").read_text("utf-8"))
    stated |= {"_name_or_path": "/home/me", "auto_map": {"AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(stated))
    (folder / "own.py").write_text("raise SystemExit('It ran the code of a model.')")
    options = {"target": "topic", "freeze": True, "no_calibrate": True}
    run = mltk.train("transformer", texts, pretrained=str(folder), **options)
    shutil.rmtree(folder)
    some = ["a", "", "It's the CAFÉ, Zoë!", "bank fee " * 11]
    assert_file_is_the_librarys_model(run, text_model("modernbert"), some)
    assert b"/home/me" not in (run.path / "model.onnx").read_bytes()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(mltk.MltkError, match="A modernbert encoder needs an extra"):
        load_run(run)


def test_a_wrapped_encoders_weights_open_under_the_names_of_an_older_library(image_model):
    checkpoint, spec = fetch_encoder(str(image_model("deit")), "image", "")
    older = checkpoint.tensors([("^", "model.")])  # Files keep the names that modules once had.
    encoder, library = build_encoder(spec), transformers.AutoModel.from_pretrained(checkpoint.path)
    assert not encoder.state_dict().keys() <= older.keys()
    encoder.load_state_dict(older)
    for name, value in encoder.model.state_dict().items():
        assert torch.equal(value, library.state_dict()[name])


def test_a_model_that_reads_padding_or_lacks_weights_is_refused(text_model, texts, tmp_path):
    with pytest.raises(mltk.MltkError, match="an answer would depend on its batch"):
        mltk.train("transformer", texts, target="topic", pretrained=str(text_model("fnet")))
    folder = shutil.copytree(text_model("modernbert"), tmp_path / "part")
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["head.bias"] = weights.pop("final_norm.weight")
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(mltk.MltkError, match=r"lack model\.final_norm"):
        mltk.train("transformer", texts, target="topic", pretrained=str(folder))


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["classify", "tag"])
def test_a_wrapped_encoder_is_tuned_and_exported_in_int8(text_model, texts, task):
    tags = texts.text.map(lambda text: " ".join("LS"[len(word) < 4] for word in text.split()))
    data = texts.assign(topic=tags) if task == "tag" else texts
    options = {"target": "topic", "task": task, "pretrained": str(text_model("modernbert"))}
    run = mltk.train("transformer", data, epochs=1, **options)
    model = mltk.load(mltk.export(run, precision="int8", max_loss=20, data=data))
    assert len(model.predict(["bank fee " * 40])) == (80 if task == "tag" else 1)
    found, exact = (own.predict(texts[["text"]]) for own in (model, run))
    pd.testing.assert_frame_equal(*(f.filter(like="probability") for f in (found, exact)), atol=0.2)


@pytest.mark.matrix
def test_modernbert_is_in_the_file_with_its_tokeniser(texts, published):
    published(name := "answerdotai/ModernBERT-base", "model.safetensors")
    options = {"target": "topic", "freeze": True, "no_calibrate": True}
    run = mltk.train("transformer", texts[:40], pretrained=name, **options)
    some = ["", normalize("NFD", "Crème  brûlée,   배송"), "a   [MASK]", "the bank's fee " * 40]
    assert_file_is_the_librarys_model(run, name, some)


def test_an_image_encoder_with_no_maps_pools_and_one_that_masks_is_refused(tmp_path):
    from transformers import AutoConfig

    def built(model_type, **sizes):
        AutoConfig.for_model(model_type, **sizes).save_pretrained(tmp_path)
        (tmp_path / "preprocessor_config.json").write_text('{"size": 224}')
        return build_encoder(find_encoder(Checkpoint(tmp_path, Origin(model_type)), "image"))

    pvt = built("pvt", depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4)
    assert pvt(torch.zeros(2, 3, 224, 224)).shape == (2, pvt.width) == (2, 8)
    with pytest.raises(mltk.MltkError, match="gives no feature maps"):
        list(pvt.feature_info)
    with pytest.raises(mltk.MltkError, match="answers at random"):
        built("vit_mae", hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
