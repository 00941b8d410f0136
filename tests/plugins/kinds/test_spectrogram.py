"""The audio kind's preprocessing graph, against the spectrogram of `transformers`."""

import numpy as np
import pytest
from transformers import audio_utils

from mltk.plugins import AudioConfig, AudioShape, MltkError, Session
from mltk.plugins.kinds.audio.onnx_graph import build

from .sounds import feeds, note

WIDE, NARROW = AudioConfig(), AudioConfig(rate=8000, fft=200, hop=80, mels=40, highest=3600)


def graph(config=WIDE, keep_level=False):
    shape = AudioShape(config, 0.45 * config.rate, keep_level, 100, 201)
    session = Session(build(shape).SerializeToString())
    return lambda *clips, **how: list(session.run(feeds(*clips, **how)).values())


def decibels(samples, config=WIDE):
    """Return `[frames, mels]`, down from the strongest cell."""
    bins = config.fft // 2 + 1
    filters = audio_utils.mel_filter_bank(
        bins, config.mels, 0, config.highest, config.rate, "slaney", "slaney"
    )
    filters[np.linspace(0, 0.5, bins) > 0.45 + 1e-9] = 0
    window = audio_utils.window_function(config.fft)
    how = {"power": 2, "pad_mode": "constant", "mel_filters": filters, "mel_floor": 1e-20}
    found = 10 * np.log10(audio_utils.spectrogram(samples, window, config.fft, config.hop, **how))
    return np.maximum(found - found.max(), -80).T


@pytest.mark.parametrize("config", [WIDE, NARROW])
@pytest.mark.parametrize("size", [1, 159, 160, 5000, 1_000_000])
def test_noise_has_the_librarys_spectrogram(config, size):
    noise = np.random.default_rng(0).normal(size=size).astype(np.float32)
    [found], [frames] = graph(config)((noise, config.rate))
    assert frames == 1 + size // config.hop
    assert 40 * (found - 1) == pytest.approx(decibels(noise, config), abs=0.01)


@pytest.mark.parametrize("config", [WIDE, NARROW])
@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 22_050, 37_800, 44_100, 48_000, 192_000])
def test_a_sound_has_one_spectrogram_at_any_rate(config, rate):
    [found], _ = graph(config)((note(440, rate), rate))
    assert 40 * (found - 1) == pytest.approx(decibels(note(440, config.rate), config), abs=0.3)


def test_the_pieces_of_a_long_clip_join_up():
    [found], _ = graph()((note(440, 11_025, 31), 11_025))
    assert 40 * (found - 1) == pytest.approx(decibels(note(440, 16_000, 31)), abs=0.3)


def test_what_a_rate_cannot_hold_is_not_folded_down():
    whistle = np.sin(2 * np.pi * 11_000 * np.arange(19_200) / 48_000) * np.hanning(19_200)
    (plain, whistling), _ = graph()(
        (note(440, 48_000), 48_000), (note(440, 48_000) + whistle, 48_000)
    )
    assert 40 * whistling == pytest.approx(40 * plain, abs=0.3)


def test_padding_neighbours_gain_and_silence_at_the_end_change_nothing():
    run, samples = graph(), note(440, 44_100)
    [alone], [frames] = run((samples, 44_100))
    batch = (note(900, 8000, 2), 8000), (samples, 44_100), (samples * 32_768, 44_100)
    found, lengths = run(*batch, (np.pad(samples, (0, 9000)), 44_100), fill=np.nan)
    assert lengths[:3].tolist() == [201, frames, frames] and lengths[3] <= frames + 1
    assert (found[1, :frames] == alone).all() and (found[1, frames:] == -1).all()
    assert found[2:, :frames] == pytest.approx(np.stack([alone] * 2), abs=1e-3)


def test_loudness_can_be_kept():
    (loud, soft), _ = graph(keep_level=True)((note(440), 16_000), (note(440) / 10, 16_000))
    assert 40 * (loud - soft) == pytest.approx(np.full_like(loud, 20), abs=0.05)


def test_silence_is_one_frame_at_the_floor():
    found, lengths = graph()((np.zeros(9000), 16_000))
    assert lengths.tolist() == [1] and (found == -1).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lengths": [0]}, "A length must be"),
        ({"lengths": [7000]}, "A length must be"),
        ({"rate": [16]}, "A rate must be"),
        ({"rate": [8000, 8000]}, "for each clip"),
        ({"audio": np.full((1, 6400), np.nan, np.float32)}, "NaN"),
        (
            {"audio": np.ones((1, 3_600_001), np.float32), "lengths": [3_600_001], "rate": [1000]},
            "60 min",
        ),
    ],
)
def test_the_graph_refuses_what_is_no_clip(change, cause):
    session = Session(build(AudioShape(WIDE, 7200, False, 100, 201)).SerializeToString())
    with pytest.raises(MltkError, match=cause):
        session.run(feeds((note(440), 16_000)) | {n: np.asarray(v) for n, v in change.items()})
