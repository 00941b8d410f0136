"""Sound files, the tables that name them, and how they are split."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.contract.family import load_family
from mltk.core.errors import recording
from mltk.core.training.config import resolve_config
from mltk.core.training.delegation import delegate
from mltk.core.training.planning import plan_split
from mltk.core.training.prepare import prepare
from mltk.core.training.reading import read_data
from mltk.plugins import MltkError, Unreadable
from mltk.plugins.kinds.audio import decoding
from mltk.plugins.kinds.audio.decoding import decode, from_samples

from .sounds import PITCHES, as_bytes, note, write, write_notes

LONG_MP3 = as_bytes(note(440, seconds=3), format="MP3")


def prepared(data, **options):
    return prepare(resolve_config(load_family("cnn"), {"data": data, **options}, None))


def names_in(data, part):
    return [item.sound for item in data.datasets[part].items]


@pytest.mark.parametrize(
    ("form", "subtype", "error"),
    [
        ("WAV", "PCM_U8", 1e-2),
        ("WAV", "PCM_24", 1e-6),
        ("WAV", "DOUBLE", 1e-6),
        ("WAV", "ULAW", 2e-2),
        ("FLAC", "PCM_16", 1e-4),
        ("AIFF", "PCM_16", 1e-4),
        ("OGG", "VORBIS", 5e-2),
        ("OGG", "OPUS", 1e-1),
        ("MP3", "MPEG_LAYER_III", 5e-2),
    ],
)
def test_a_file_is_the_mean_of_its_channels_whatever_its_name(form, subtype, error):
    samples = note(440, 48_000)
    content = as_bytes(np.c_[1.5 * samples, 0.5 * samples], 48_000, form, subtype)
    Path("clip.wav").write_bytes(content)
    for clip in (decode(content), decode(Path("clip.wav"))):
        assert clip.rate == 48_000 and np.abs(clip.samples - samples).max() < error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (as_bytes(np.zeros(0)), "no samples"),
        (b"<html>Not found</html>", "damaged"),
        (as_bytes(note(440))[:5000], "cut short"),
        (as_bytes(note(440), format="FLAC")[:3000], "damaged|cut short"),
        (LONG_MP3[: len(LONG_MP3) // 2], "cut short"),
        (LONG_MP3 * 2, "more than its header says"),
        (as_bytes(note(440, seconds=9), format="OGG") * 2, "more than its header says"),
        (b"\0\0\0\x1cftypM4A " + bytes(99), "Convert it"),
        (as_bytes(np.full(9, np.nan), subtype="FLOAT"), "NaN"),
        (as_bytes(np.zeros(9), 100), "100 Hz"),
        (as_bytes(np.zeros(3_600_001), 1000, "FLAC"), "60 minutes"),
    ],
    ids=range(12),
)
def test_an_unusable_file_has_its_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        decode(content)


def test_a_file_that_was_streamed_is_whole():
    flac = bytearray(as_bytes(note(440), format="FLAC"))
    flac[22:26] = bytes(4)  # Its number of samples.
    assert decode(bytes(flac)).size == 6400
    content = bytearray(as_bytes(note(440)))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert decode(bytes(content)).size == 6400


def test_arrays_come_as_libraries_give_them():
    samples = note(440)
    signed, unsigned = (samples * 2**15).astype(np.int16), (samples * 128 + 128).astype(np.uint8)
    for given in (signed, unsigned, np.c_[samples, samples], samples[None], samples.tolist()):
        assert from_samples(given, 8000.0).samples == pytest.approx(samples, abs=0.01)


def test_training_names_and_skips_a_broken_clip():
    folder = write_notes("notes")
    (folder / "low/empty.wav").touch()
    with recording() as notices:
        data = prepared(folder)
    assert f"Skipped {Path('notes/low/empty.wav')}: the file is empty." in notices
    assert len(data.datasets["train"]) + len(data.datasets["valid"]) == 36


@pytest.fixture
def voices():
    """Each speaker hums at a pitch of their own below every note."""
    rows = []
    for speaker, hum in {"ann": 100, "bo": 170, "cy": 2200, "di": 2600, "ed": 3000}.items():
        for name, pitch in PITCHES.items():
            for take in range(4):
                seed = len(rows)
                samples = note(pitch, seed=seed) + note(hum, seed=seed + 999)
                file = write(f"voices/{name}/{take}_{speaker}_{name}.flac", samples)
                rows.append({"path": str(file), "note": name, "Speaker ID": speaker})
    return pd.DataFrame(rows)


@pytest.mark.parametrize("by", ["names", "a column", "a dropped column", "a table beside"])
def test_a_speaker_stays_on_one_side(voices, by):
    given = {"data": voices, "target": "note"} if "column" in by else {"data": "voices"}
    given |= {"drop": "Speaker ID"} if "dropped" in by else {}
    if by == "a table beside":
        voices.assign(path=[Path(p).stem for p in voices["path"]]).to_csv("voices/all.csv", sep=";")
    plan = prepared(**given).plan
    assert plan.group == ("source by file name" if by == "names" else "Speaker ID")
    assert "ann" not in str(plan)  # It is stored in the exported file.

    def speakers(**options):
        data = prepared(**given, **options)
        return [{p.name.split("_")[1] for p in names_in(data, n)} for n in ("train", "valid")]

    assert not set.intersection(*speakers())
    assert set.intersection(*speakers(split="random"))


def test_a_speaker_stays_on_one_side_beside_other_columns(voices):
    given = {
        "data": voices.assign(age=np.arange(60) % 7),
        "target": "note",
        "try_pretrained": False,
    }
    config = resolve_config(load_family("mlp"), given, None)
    assert plan_split(config, read_data(config, fresh=True), None).plan.group == "Speaker ID"


def test_a_counter_or_the_answer_itself_is_no_group(voices):
    for number, file in enumerate(sorted(write_notes("notes").glob("*/*"))):
        file.rename(file.with_name(f"{file.parent.name}_{number % 4}_{number}.wav"))
    assert prepared("notes").plan.group is None
    assert (
        prepared(voices.assign(who=voices["Speaker ID"]), target="who", drop="note").plan.group
        != "Speaker ID"
    )


def test_a_copy_in_another_format_is_a_twin():
    random = np.random.default_rng(0)
    for number in range(30):
        swell = np.interp(np.arange(16_000), np.linspace(0, 16_000, 12), random.random(12) ** 2)
        samples = note(300 + 600 * (number % 2), seconds=1, seed=number) * swell
        write(f"clips/{number % 2}/a{number}.wav", samples)
        write(f"clips/{number % 2}/b{number}.mp3", samples / 2)
    data = prepared("clips")
    train, valid = ({path.stem[1:] for path in names_in(data, n)} for n in ("train", "valid"))
    assert not train & valid and len(np.unique(data.split.examples.twins)) == 30


def test_a_model_hears_only_what_its_clips_held():
    folder = write_notes("notes")
    assert prepared(folder).spec.preprocessor.shape.bandwidth == 7200
    for number in range(6):
        write(folder / f"phone/{number}.wav", note(500, 8000, seed=number), 8000)
    with recording() as notices:
        assert prepared(folder).spec.preprocessor.shape.bandwidth == 3600
    assert any("heard only up to 3,600 Hz" in text for text in notices)


def test_other_columns_make_it_a_table(voices):
    def kind(table, **options):
        other = delegate(load_family("auto"), {"data": table, "target": "note", **options}, None)
        return other[1]["kind"] if other else "table"

    aged = voices.assign(age=np.arange(60))
    assert [kind(voices.assign(fold=aged["age"] % 5)), kind(aged)] == ["audio", "table"]
    assert kind(aged, drop=["age"]) == "audio"
    with pytest.raises(MltkError, match="clips in 'path', and also 'age'"):
        mltk.train("rnn", aged, target="note")


@pytest.mark.parametrize("platform", sorted({sys.platform, "win32"}))
def test_no_descriptor_is_left_open(monkeypatch, platform):
    def free_descriptors():
        with open("a.wav") as first, open("a.wav") as second:  # noqa: PTH123
            return first.fileno(), second.fileno()

    write("a.wav", np.zeros(800))
    before = free_descriptors()
    monkeypatch.setattr(decoding, "sys", SimpleNamespace(platform=platform))
    with decoding._opened(Path("a.wav")) as (file, _):
        assert len(file.read(1000)) == 800
    assert free_descriptors() == before


def test_scores_are_learnt_from_the_normal_clips_alone():
    for number in range(20):
        name = "abnormal" if number < 8 else "Normal"
        write(f"pump/{name}/{number}.wav", note(300, seed=number))
        write(f"flat/{'anomaly' if number < 8 else 'normal'}_{number}.wav", note(300, seed=number))
        write(f"anomalies/id_0/{name}/left/{number}.wav", note(300, seed=number))
    files = pd.DataFrame(
        {"file": [write(f"{n}.wav", note(300, seed=n)) for n in range(20)]}, dtype=str
    )
    faulty = np.arange(20) < 8
    tables = files.assign(is_anomaly=1 * faulty), files.assign(state=np.where(faulty, "worn", "OK"))
    for given in ("pump", "flat", "anomalies", *tables):
        data = prepared(given, task="score")
        kept = [*names_in(data, "train"), *names_in(data, "valid")]
        assert sorted(int(path.stem.split("_")[-1]) for path in kept) == list(range(8, 20))


def test_folders_that_are_the_answers_are_not_held_out():
    files = sorted(write_notes("notes").glob("*/*"))
    table = pd.DataFrame({"file": map(str, files), "name": [file.parent.name for file in files]})
    table["hz"] = table["name"].map(PITCHES) + 0.5
    assert prepared(table, target=["name", "hz"]).plan.group is None
    assert prepared(table, target="hz", task="regress", drop="name").plan.group is None


@pytest.mark.parametrize("seed", range(3))
def test_every_class_validates_though_recordings_stay_whole(seed):
    for number in range(100):
        recording, pitch = number // 4, 300 + 500 * (number // 20)
        samples = note(pitch, seed=number) + note(100 + 115 * recording, seed=number)
        write(f"calls/{pitch}/tape{recording}part{number % 4}.wav", samples)
    data = prepared("calls", seed=seed)
    train, valid = (names_in(data, part) for part in ("train", "valid"))
    assert not {path.stem[:-1] for path in train} & {path.stem[:-1] for path in valid}
    assert len({path.parent for path in valid}) == 5


def test_flags_and_photos_still_pick_their_own_kinds():
    def kind(family, data, **options):
        return resolve_config(load_family(family), {"data": data, **options}, None).kind.name

    songs = pd.DataFrame({"name": [f"song {n}.mp3" for n in range(9)], "y": range(9)})
    assert [kind("rnn", songs), kind("rnn", songs, text="name")] == ["audio", "text"]
    for file in list(write_notes("notes").glob("*/*")):
        file.with_suffix(".txt").touch()
    assert kind("cnn", "notes") == "audio"
    for file in list(Path("notes").glob("*/*.wav")):
        file.with_suffix(".png").touch()
    assert kind("cnn", "notes") == "image"
