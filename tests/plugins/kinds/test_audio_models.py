"""Models of sound, from training to the exported file, the server and its page."""

import base64
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import recording
from mltk.core.runs.loading import load_run
from mltk.exports.onnx.docker import write_context
from mltk.plugins import MltkError, fetch_encoder, load_encoder

from .sounds import PITCHES, as_bytes, feeds, note, write, write_notes


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return write_notes(tmp_path_factory.mktemp("notes"))


@pytest.fixture(scope="module")
def small(notes, tmp_path_factory):
    run = mltk.train(
        "auto", notes, from_scratch=True, epochs=12, out=tmp_path_factory.mktemp("cnn")
    )
    mltk.export(run)
    return run


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """A tiny one with random weights, as `transformers` saves it; and its encoder."""
    from transformers import WhisperConfig, WhisperModel

    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": n
        for side in ("encoder", "decoder")
        for name, n in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
    }
    model = WhisperModel(
        WhisperConfig(d_model=16, init_std=0.2, max_source_positions=200, **sizes)
    ).eval()
    model.save_pretrained(folder := tmp_path_factory.mktemp("whisper"))
    return folder, model.encoder


def test_whisper_has_the_librarys_states(whisper):
    checkpoint, spec = fetch_encoder(str(whisper[0]), "audio", "")
    own = load_encoder(spec.plugin)
    (encoder := own(spec.view(own.config_type))).load(checkpoint)
    batch = torch.rand(2, 380, 80) * 2 - 1
    padded = torch.nn.functional.pad(batch[:1, :340].mT, (30, 30), value=-1) + 0.375
    with torch.no_grad():
        expected = whisper[1](padded).last_hidden_state[0, 15:-15]
        last = encoder.features(batch[:, :340], torch.tensor([340, 99]))[-1]
        alone = encoder.features(batch[1:, :99], torch.tensor([99]))[-1]
        assert whisper[1].layer_norm(last[0]).numpy() == pytest.approx(expected.numpy(), abs=1e-4)
    assert last[1, :50].numpy() == pytest.approx(alone[0].numpy(), abs=1e-4)


def test_the_file_answers_raw_samples_at_any_rate(small):
    file = small.path / "model.onnx"
    rates = (8000, 16_000, 44_100, 48_000)
    clips = [(note(pitch, rate, seed=99), rate) for pitch in PITCHES.values() for rate in rates]
    classes, probabilities = onnxruntime.InferenceSession(file).run(None, feeds(*clips, fill=1))
    assert classes.tolist() == np.repeat(list(PITCHES), 4).tolist()
    assert np.ptp(probabilities.reshape(3, 4, 3), axis=1).max() < 0.01
    assert file.stat().st_size < 1e6


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_pitch_is_not_varied_where_it_is_the_answer(caplog, task):
    pitches = [500, 545, 595] * 20
    files = [str(write(f"{n}.wav", note(pitch, seed=n))) for n, pitch in enumerate(pitches)]
    with caplog.at_level("INFO", "mltk"):
        mltk.train("rnn", pd.DataFrame({"file": files, "hz": pitches}), task=task, epochs=1)
    [line] = [text for text in caplog.messages if text.startswith("Varying")]
    assert "'pitch'" in line.partition("and not")[2]


def test_no_part_of_a_long_clip_is_passed_over(small):
    network, random = load_run(small).model, np.random.default_rng(0)
    spectrogram = torch.from_numpy(random.uniform(-1, 1, (1, 5003, 64)).astype(np.float32))
    with torch.no_grad():
        vectors, [count] = network.each_window(spectrogram, torch.tensor([5003]), network.features)
    assert count == len(vectors) == 25
    model, quiet = mltk.load(small), note(300, seconds=100) / 100
    usual = model.predict((quiet, 16_000))["probability_high"][0]
    for start in (0, 800_000, len(quiet) - 6400):
        (samples := quiet.copy())[start : start + 6400] += note(1500)
        assert model.predict((samples, 16_000))["probability_high"][0] > 2 * usual


def test_predict_takes_every_form_and_names_a_broken_clip(small):
    model, samples = mltk.load(small), note(700)
    file = write("clips/a.flac", samples)
    Path("clips/b.wav").write_bytes(b"RIFF")
    pd.DataFrame({"clip": ["a.flac", "b.wav", "c.wav"]}).to_csv("clips/all.csv", index=False)
    forms = (file, [str(file)], file.read_bytes(), (samples, 16_000), feeds((samples, 16_000)))
    answers = pd.concat(map(model.predict, forms))
    assert (
        answers["prediction"].tolist() == ["middle"] * 5
        and np.ptp(answers["probability_low"]) < 1e-3
    )
    with recording() as notices:
        listed = model.predict("clips/all.csv")
    assert [text[:13] for text in listed["error"].fillna("")] == [
        "",
        "it is damaged",
        "it does not e",
    ]
    assert "b.wav" in notices[0] and listed["prediction"][0] == "middle"
    with recording() as notices:
        model.predict([(np.zeros(9000), 16_000), (samples[3000:3050], 16_000)])
    assert "'clip 0': it is silent" in notices[0] and "'clip 1': it is far shorter" in notices[1]
    with pytest.raises(MltkError, match="need their rate"):
        model.predict(samples)


def test_the_server_takes_a_file_and_never_a_path(small, notes):
    client, samples = TestClient(mltk.make_app(small)), note(1500, 8000)
    content = as_bytes(samples, 8000, "OGG")
    replies = [
        client.post("/predict", content=content),
        client.post("/predict", files={"file": ("a.ogg", content)}),
        client.post("/predict", json={"audio": base64.b64encode(content).decode()}),
        client.post("/predict", json={"audio": samples.tolist(), "rate": 8000}),
    ]
    assert [reply.json()["prediction"] for reply in replies] == ["high"] * 4
    assert "nothing above 4,000 Hz" in replies[0].json()["notes"][0]
    for bad in (str(notes / "low/0.wav"), [0, 1], None, [["a"]]):
        assert client.post("/predict", json={"audio": bad}).status_code == 422
    long = as_bytes(np.zeros(1_300_000), 1000, "FLAC")
    assert client.post("/predict", content=long).status_code == 413


def test_the_page_shows_a_clip_and_records_one(small, serving, browser):
    microphone = write("microphone.wav", np.tile(note(700), 20)).resolve()
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={microphone}", "--disable-background-networking"]
    with (
        serving(small.path) as server,
        browser.browser_type.launch(executable_path=shutil.which("chromium"), args=flags) as own,
    ):
        page = own.new_page(viewport={"width": 360, "height": 700})
        page.goto(server.url)
        page.get_by_label("audio").set_input_files(write("a.flac", note(1500)))
        page.get_by_role("button", name="Predict").click()
        expect(page.locator(".prediction")).to_have_text("high", timeout=30_000)
        column = page.get_by_role("img", name="The spectrogram of a.flac").evaluate(
            "canvas => [...canvas.getContext('2d').getImageData(240, 0, 1, 128).data]"
        )
        share = 1 - np.log1p(1500 / 700) / np.log1p(8000 / 700)
        assert np.argmax(column[1::4]) == pytest.approx(128 * share, abs=2)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.get_by_role("button", name="Record").click()
        stop = page.get_by_role("button", name="Stop recording")
        expect(stop).to_be_visible(timeout=30_000)
        page.wait_for_timeout(1000)
        stop.click()
        expect(page.locator(".prediction")).to_have_text("middle", timeout=30_000)
        expect(page.get_by_role("img", name="The spectrogram of recording.wav")).to_be_visible()


def test_the_file_splits_for_a_gpu(small, splits_alike):
    splits_alike(small.path)


@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_several_labels_from_a_frozen_encoder(whisper):
    def chord(names, seed):
        return sum(note(PITCHES[name], seed=seed + PITCHES[name]) for name in names) / 2

    chords = [("low",), ("high",), ("low", "high"), ("middle", "high"), ("middle",)] * 8
    files = [str(write(f"{n}.wav", chord(names, n))) for n, names in enumerate(chords)]
    table = pd.DataFrame({"file": files, "notes": [list(names) for names in chords]})
    run = mltk.train("cnn", table, pretrained=str(whisper[0]))
    answers = mltk.load(mltk.export(run)).predict([(chord(c, 77), 16_000) for c in chords[:5]])
    for name in PITCHES:
        assert (answers[f"probability_{name}"] > 0.5).tolist() == [name in c for c in chords[:5]]
    with pytest.raises(MltkError, match="would forget the old clips"):
        mltk.train("cnn", table, split="random", **{"from": run.path})


def test_a_rattle_is_stranger_than_any_normal_sound():
    random = np.random.default_rng(0)

    def pump(seconds=1, rattles=False):
        samples = note(120, seconds=seconds, seed=1) + random.normal(0, 0.02, 16_000 * seconds)
        samples[-8000::1000] += 0.6 * rattles
        return samples

    for number in range(50):
        write(f"pump/{number}.wav", pump())
    model = mltk.load(mltk.export(mltk.train("cnn", "pump", task="score")))
    for number in range(12):
        write(f"new/{'fault' if number % 2 else 'normal'}/{number}.wav", pump(1, number % 2))
    Path("new/fault/broken.wav").touch()
    assert model.evaluate("new", target="label")["auc"] == 1
    for number in range(12):  # As DCASE lays them out.
        write(f"set/train/normal_{number}.wav", pump())
        write(
            f"set/test/{'anomaly' if number % 3 else 'normal'}_{number}.wav",
            pump(1, number % 3 > 0),
        )
    assert model.evaluate("set", target="label").items() >= {"auc": 1, "examples": 12}.items()
    answers = model.predict("new/fault").dropna(subset="prediction")
    assert answers["percentile"].tolist() == pytest.approx([100] * 6)


def test_loudness_is_pointed_out_and_can_be_learnt(whisper):
    levels = np.linspace(-30, 0, 60)
    files = [
        str(write(f"{n}.wav", note(440, seed=n) * 10 ** (db / 20))) for n, db in enumerate(levels)
    ]
    table = pd.DataFrame(
        {"file": files, "y": levels, "w": 1 + np.arange(60) % 2, "day": np.arange(60) * 7 % 60}
    )
    given = {"target": "y", "weight": "w", "order": "day", "pretrained": str(whisper[0])}
    for keep_level in (False, True):
        with recording() as notices:
            run = mltk.train("cnn", table, keep_level=keep_level, **given)
        assert any("train with --keep-level" in text for text in notices) != keep_level
        assert (run.metrics["valid"]["r2"] > 0.9) == keep_level


def test_sound_beside_columns(notes):
    files = sorted(notes.glob("*/*")) * 2
    octaves, size = np.log2([PITCHES[f.parent.name] for f in files]), np.arange(72) % 7
    table = pd.DataFrame({"call": map(str, files), "size": size, "y": octaves + size / 3})
    table.loc[::24, "call"] = ""
    run = mltk.train("linear", table, target="y", task="regress", try_pretrained=False)
    session = onnxruntime.InferenceSession(mltk.export(run))
    clips = (note(300, 44_100, seed=50), 44_100), (note(1500, seed=51), 16_000), ([], 0)
    given = dict(zip(("call", "call.lengths", "call.rate"), feeds(*clips).values(), strict=True))
    [found] = session.run(None, given | {"size": np.array([6, 0, 3], np.float32)})
    assert found[:2] == pytest.approx([np.log2(300) + 2, np.log2(1500)], abs=0.35)

    rows = [{"call": as_bytes(*clips[1], subtype="FLOAT"), "size": 0}, {"call": None, "size": 3}]
    Path("a.wav").write_bytes(rows[0]["call"])
    answers = mltk.load(run).predict([rows[0] | {"call": "a.wav"}, rows[1]], explain=True)
    assert answers["prediction"].tolist() == pytest.approx(found[1:], abs=1e-3)
    assert answers["effect_call"][0] > 0.5 and answers["effect_call"][1] == 0
    rows[0]["call"] = base64.b64encode(rows[0]["call"]).decode()
    replies = TestClient(mltk.make_app(run)).post("/predict", json=rows).json()
    assert [reply["prediction"] for reply in replies] == pytest.approx(found[1:], abs=1e-3)


def test_an_image_for_docker_can_read_sound(small):
    write_context(small.path / "model.onnx", Path("image"), mltk.load(small).metadata["packages"])
    assert "\nsoundfile==" in Path("image/requirements.txt").read_text("utf-8")


def test_a_caller_needs_no_mltk(small, programs_run):
    assert all("classes: [" in printed for printed in programs_run(small))
