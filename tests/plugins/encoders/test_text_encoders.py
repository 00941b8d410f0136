"""Published text encoders, held to `transformers`."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import MltkError
from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.exports.runtime.programs import made_up
from mltk.plugins import build_encoder
from mltk.plugins.kinds.text.published import PublishedEncoder, is_english

ROBERTA = pytest.param("roberta", marks=pytest.mark.matrix)  # Its graph lists every character.
WRAPPED = [
    pytest.param(kind, marks=pytest.mark.matrix) for kind in ("modernbert", "albert", "deberta-v2")
]
STRINGS = np.array(["It's the CAFÉ, Zoë!", "", "bank " * 40, "中文 goal😀", "a"], object)


def library_states(folder, strings):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        list(strings), padding=True, truncation=True, max_length=24, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    return states, batch["attention_mask"][..., None]


def our_vectors(folder, strings=STRINGS, max_length=24):
    """Returns the vectors of the graph, and those of the torch module."""
    encoder = PublishedEncoder.read(str(folder), strings, max_length)
    assert not encoder.tokenizer.outside
    weights, graph = encoder.weights(str(folder)), GraphBuilder("test")
    vectors = encoder.add_vectors(graph.input(Port("text", "string", ("batch",))), weights)
    graph.output(vectors, Port("vectors", "float32", ("batch", "width")))
    module = build_encoder(encoder).eval()
    module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    tensors = map(torch.from_numpy, encoder.tokenizer.tensors(strings).values())
    from_graph = Session(graph.model().SerializeToString()).run({"text": strings})["vectors"]
    return from_graph, module(*tensors).detach()


@pytest.mark.parametrize("kind", ["bert", "distilbert", "xlm-roberta", "mpnet", ROBERTA, *WRAPPED])
def test_vectors_are_the_mean_of_the_librarys_states(text_model, kind):
    states, mask = library_states(text_model(kind), STRINGS)
    for vectors in our_vectors(text_model(kind)):
        np.testing.assert_allclose(vectors, (states * mask).sum(1) / mask.sum(1), atol=1e-5)


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_one_long_text_among_many_short_ones_is_attended_to_in_chunks(text_model, kind):
    strings = np.array(["bank " * words for words in [1, 0, 3, 40, *[1, 2] * 9, 9]], object)
    states, mask = library_states(text_model(kind), strings)
    vectors, _ = our_vectors(text_model(kind), strings)
    np.testing.assert_allclose(vectors, (states * mask).sum(1) / mask.sum(1), atol=1e-5)


@pytest.mark.parametrize("prompt", ["", "rate the "])
def test_a_long_text_is_the_mean_of_its_windows(text_model, tmp_path, prompt):
    folder = shutil.copytree(text_model("bert"), tmp_path / "prompted")
    prompts = json.dumps({"prompts": {"classification": prompt}})
    (folder / "config_sentence_transformers.json").write_text(prompts)
    words = np.random.default_rng(0).choice(["a", "bank", "of", "goal", "fee"], 4400).tolist()
    room, expected = 22 - len(prompt.split()), []  # Each of these words is one token.
    counts = [3, room, room + 1, 0, 2 * room, 4400]
    for count in counts:
        windows = [words[start : min(count, start + room)] for start in range(0, count or 1, room)]
        states, mask = library_states(folder, [prompt + " ".join(window) for window in windows])
        expected.append((states * mask).sum((0, 1)) / mask.sum())
    strings = np.array([" ".join(words[:count]) for count in counts], object)
    for vectors in our_vectors(folder, strings, None):
        np.testing.assert_allclose(vectors, torch.stack(expected), atol=1e-5)


def test_the_end_of_a_long_text_counts_in_the_file(tuned_run, caplog):
    model, filler = mltk.load(tuned_run), "the a of " * 8
    texts = [filler + "soup rice bread " * 9, filler + "loan cash bank " * 9]
    together = model.predict([*texts, "goal"])
    assert together.prediction[:2].tolist() == ["food", "money"]
    pd.testing.assert_frame_equal(together[:1], model.predict(texts[:1]), atol=1e-5)
    assert "Cut" not in caplog.text
    model.predict(["goal" + " " * 100_000 + "fee"])
    assert "Cut 1 text: a text is read whole, up to 100,000 characters" in caplog.text


@pytest.mark.parametrize(
    ("mode", "include_prompt"),
    [("cls_token", True), ("max_tokens", True), ("max_tokens", False), ("mean_tokens", False)],
)
def test_a_sentence_transformer_keeps_its_prompt_pooling_dense_layer_and_norm(
    text_model, tmp_path, mode, include_prompt
):
    folder = shutil.copytree(text_model("bert"), tmp_path / "sentences")
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3": "Normalize"}
    files = {
        "modules.json": [{"path": path, "type": f"models.{m}"} for path, m in modules.items()],
        "1_Pooling/config.json": {
            "pooling_mode_mean_tokens": False,
            f"pooling_mode_{mode}": True,
            "include_prompt": include_prompt,
        },
        "2_Dense/config.json": {"out_features": 5, "activation_function": "torch.nn.Tanh"},
        "config_sentence_transformers.json": {"prompts": {"Classification": "rate: "}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    dense = torch.nn.Linear(16, 5).requires_grad_(False)
    safetensors.torch.save_file(
        dense.state_dict(prefix="linear."), folder / "2_Dense/model.safetensors"
    )
    states, mask = library_states(folder, "rate: " + STRINGS)
    if not include_prompt:  # All of the prompt's own tokens, but the one that closes it.
        mask[:, : library_states(folder, ["rate: "])[1].sum() - 1] = 0
    pooled = {
        "cls_token": states[:, 0],
        "max_tokens": states.masked_fill(mask == 0, -99).amax(1),
        "mean_tokens": (states * mask).sum(1) / mask.sum(1),
    }[mode]
    for vectors in our_vectors(folder):
        expected = torch.nn.functional.normalize(dense(pooled).tanh())
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_the_file_takes_raw_text_on_onnxruntime_alone(tuned_run, texts, cli, python):
    session = onnxruntime.InferenceSession(tuned_run.path / "model.onnx")
    [answers] = session.run(["prediction"], {"text": texts.text.str.upper().to_numpy(object)})
    assert (answers == texts.topic).mean() > 0.7
    assert "It started from bert" in cli("inspect", tuned_run.path).stdout
    assert b"/bert" not in (tuned_run.path / "model.onnx").read_bytes()
    printed = python(f"""
        import sys, mltk
        model = mltk.load({str(tuned_run.path)!r}, device="cpu")
        print(model.predict([{texts.text[0]!r}]).prediction[0])
        print(sys.modules.keys() & {{"torch", "transformers", "huggingface_hub", "onnx"}})
    """)
    assert printed.split() == [answers[0], "set()"]


@pytest.mark.matrix
def test_int8_has_a_scale_for_each_token(tuned_run, tmp_path):
    options = {"precision": "int8", "max_loss": 10}
    about = mltk.load(mltk.export(tuned_run, tmp_path / "8.onnx", **options)).metadata["precision"]
    assert about["how"] == "scaled for each row"


def sentences(texts):
    tags = texts.text.map(lambda text: " ".join("L" if len(w) > 3 else "S" for w in text.split()))
    return pd.DataFrame({"text": texts.text, "tags": tags})


@pytest.mark.parametrize("kind", ["bert", ROBERTA])
def test_a_word_is_tagged_from_its_first_token_however_long_the_sentence(text_model, texts, kind):
    folder = text_model(kind)
    options = {"target": "tags", "task": "tag", "freeze": True, "no_calibrate": True}
    run = mltk.train("transformer", sentences(texts), pretrained=str(folder), **options)
    model, network = mltk.load(mltk.export(run)), load_run(run).model
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    encoder = transformers.AutoModel.from_pretrained(folder)

    def expected(words):
        batch = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        firsts = [batch.word_ids().index(number) for number in range(len(words))]
        with torch.no_grad():
            return network.read(encoder(**batch).last_hidden_state[0, firsts]).softmax(1)[:, 0]

    short = ["Zoë", "it's", "xyz", "bank"]
    assert model.predict([short]).probability_L.tolist() == pytest.approx(expected(short), abs=1e-3)
    if kind == "bert":  # These words are a token each, so windows of 22 begin at every 12th.
        long = np.random.default_rng(0).choice(["a", "bank", "of", "goal", "fee"], 50).tolist()
        parts = [(0, 0, 17), (12, 17, 29), (24, 29, 41), (36, 41, 50)]
        whole = torch.cat([expected(long[w : w + 22])[a - w : b - w] for w, a, b in parts])
        assert model.predict([short, long]).probability_L[4:].tolist() == pytest.approx(
            whole, abs=1e-3
        )
        assert len(model.predict([["a", "\u200b", "bank"] * 2000])) == 6000


@pytest.mark.parametrize("task", ["classify", pytest.param("tag", marks=pytest.mark.matrix)])
def test_a_tokeniser_that_no_graph_repeats_travels_in_the_metadata(
    text_model, texts, tmp_path, cli, caplog, task
):
    folder = shutil.copytree(text_model("bert"), tmp_path / "overlapping")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([transformers.AddedToken("fee", single_word=True)])
    tokenizer.save_pretrained(folder)
    data, target = (texts, "topic") if task == "classify" else (sentences(texts), "tags")
    options = {"target": target, "task": task, "freeze": True}
    paths = []
    for source in (text_model("bert"), folder):
        run = mltk.train("transformer", data, pretrained=str(source), **options)
        caplog.clear()
        paths.append(mltk.export(run))
    assert "The tokeniser is not in the graph, since it has added tokens" in caplog.text
    assert "not text: ids from the tokeniser" in cli("inspect", paths[1]).stdout
    examples = ["the bank fee of Zoë", "soup " * 30]
    inside, outside = (mltk.load(path).predict(examples) for path in paths)
    pd.testing.assert_frame_equal(inside, outside, atol=1e-4)

    feeds = {name: v[0].tolist() for name, v in made_up(mltk.load(paths[1])).items()}
    with TestClient(mltk.make_app(run.path)) as client:

        def infer(**changes):
            inputs = [
                {"name": port, "datatype": "INT64", "shape": [1, len(row)], "data": row}
                for port, row in (feeds | changes).items()
            ]
            return client.post(f"/v2/models/{run.path.name}/infer", json={"inputs": inputs})

        assert client.post("/predict", json={"text": examples[0]}).status_code == 200
        assert infer().status_code == 200
        assert "must be from 0 to" in infer(input_ids=[9999] * len(feeds["input_ids"])).text


def test_english_is_told_from_other_languages():
    assert is_english(np.array(["Why has my card not arrived yet?", "Top-up failed at the café"]))
    for text in (
        "Ein Mann sitzt in einem Boot am Ufer",
        "No me gusta la comida que sirven en este lugar",
        "这是 a 测试",
    ):
        assert not is_english(np.array([text]))


def test_mistakes_name_their_cause(text_model, image_model, texts, tmp_path):
    def train(folder, **options):
        mltk.train("transformer", texts, target="topic", pretrained=str(folder), **options)

    with pytest.raises(MltkError, match="takes a --max-length from 4 to 24, not 25"):
        train(text_model("bert"), max_length=25)
    with pytest.raises(MltkError, match="is a 'vit' model"):
        train(image_model("vit"))
    with pytest.raises(MltkError, match="does not suit --task generate"):
        train(text_model("bert"), task="generate")
    with pytest.raises(MltkError, match="Add --pretrained"):
        mltk.train("transformer", texts, target="topic", freeze=True)
    folder = shutil.copytree(text_model("bert"), tmp_path / "broken")
    stated = (folder / "config.json").read_text("utf-8")
    (folder / "config.json").write_text(stated.replace("{", '{"position_embedding_type": "x",', 1))
    with pytest.raises(MltkError, match="without absolute positions"):
        train(folder)
    (folder / "config.json").write_text(stated)
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(MltkError, match="Cannot load broken"):
        train(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(MltkError, match="has no tokeniser"):
        train(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(MltkError, match="Pickled weights"):
        train(folder)
    assert not (tmp_path / "runs").exists()


def test_minilm_is_the_default_for_english_and_knows_words_that_training_lacks(cli, published):
    published("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    words = {"animal": "dog cat horse cow sheep lion", "vehicle": "car bus train truck boat plane"}
    rows = [
        (f"I saw a {word} there", label) for label, some in words.items() for word in some.split()
    ]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("seen.csv", index=False)
    result = cli(
        "train",
        "transformer",
        "seen.csv",
        "--target",
        "label",
        "--pretrained",
        "--freeze",
        "--onnx",
        "--json",
    )
    assert "Chose sentence-transformers/all-MiniLM-L6-v2@" in result.stderr
    assert "licence: apache-2.0" in result.stderr and "gives Hugging Face's ids" in result.stderr
    model = mltk.load(result.json()["model"])
    assert len(model.metadata["pretrained"]["revision"]) == 40
    answers = model.predict(["A ZEBRA!", "two motorcycles"]).prediction
    assert answers.tolist() == ["animal", "vehicle"]


def test_tuning_in_bfloat16_reads_the_same_tokens(text_model):
    encoder = PublishedEncoder.read(str(folder := text_model("mpnet")), STRINGS, 24)
    module = build_encoder(encoder).eval()
    module.load_state_dict(
        {n: torch.from_numpy(v) for n, v in encoder.weights(str(folder)).items()}
    )
    states, mask = library_states(folder, STRINGS)
    with torch.autocast("cpu", torch.bfloat16):  # It adds rows, to keep the shapes few.
        vectors = module(*map(torch.from_numpy, encoder.tokenizer.tensors(STRINGS).values()))
    vectors.sum().backward()
    torch.testing.assert_close(vectors, (states * mask).sum(1) / mask.sum(1), atol=0.05, rtol=0)
