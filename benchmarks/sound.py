"""Sound: `auto` on each set, scored on the exported file and on clips that training never had.

Speed is beside the same network exported by hand, with its resampling and spectrogram in Python.
That peer needs librosa, which brings soxr.
"""

import io
import statistics
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime
import soundfile
import torch
from common import arguments, run_command, unpack
from scipy.signal import resample_poly
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import mltk
from mltk.core.runs.loading import load_run

CASES = {  # The set, and the words of `mltk train`.
    "esc10": ("esc10", "auto"),
    "fsdd": ("fsdd", "auto"),
    "esc10-cnn": ("esc10", "auto", "--from-scratch"),
    "fsdd-cnn": ("fsdd", "auto", "--from-scratch"),
    "fsdd-rnn": ("fsdd", "rnn", "--max-time", "300"),
}
LONG = {"long-1s": (1, 16_000), "long-5s": (5, 16_000), "long-1h": (3600, 48_000)}  # Of ten hours.
RATES = (8000, 16_000, 44_100, 48_000)


def clips_in(folder: Path) -> list[tuple[np.ndarray, int]]:
    return [soundfile.read(file, dtype="float32") for file in sorted(folder.rglob("*.*"))]


def at_rate(clip: tuple[np.ndarray, int], rate: int) -> tuple[np.ndarray, int]:
    return resample_poly(clip[0], rate, clip[1]).astype(np.float32), rate


def saved(clip: tuple[np.ndarray, int], form: str, subtype: str) -> bytes:
    soundfile.write(file := io.BytesIO(), *clip, subtype, format=form)
    return file.getvalue()


def agreement(model: Any, clips: list[tuple[np.ndarray, int]]) -> str:
    """Return the share of clips that keep their class in each other form."""
    forms: dict[str, list[Any]] = {f"{r} Hz": [at_rate(c, r) for c in clips] for r in RATES}
    forms["MP3"] = [saved(at_rate(clip, 44_100), "MP3", "MPEG_LAYER_III") for clip in clips]
    loud = [(samples / np.abs(samples).max(), rate) for samples, rate in clips]
    forms["8 bits"] = [saved(clip, "WAV", "PCM_U8") for clip in loud]
    forms["a second of zeros"] = [(np.pad(samples, (0, rate)), rate) for samples, rate in clips]
    usual = model.predict(clips)["prediction"]
    shares = {
        name: (model.predict(own)["prediction"] == usual).mean() for name, own in forms.items()
    }
    return ", ".join(f"{name} {share:.3f}" for name, share in shares.items())


class OneWindow(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, spectrogram: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.network.read(self.network.of_windows(spectrogram, lengths)).softmax(1)


def by_hand(run: Path, scratch: Path) -> Any:
    """Return a function from a clip to its probabilities, as a user of torch would write it."""
    import librosa

    trained = load_run(run)
    shape, path = trained.spec.preprocessor.shape, scratch / "by-hand.onnx"
    config, free = shape.config, torch.export.Dim.AUTO
    example = torch.zeros(2, 101, config.mels), torch.tensor([101, 90])
    sizes = [{0: free, 1: free}, {0: free}]
    torch.onnx.export(
        OneWindow(trained.model).eval(), example, path, dynamic_shapes=sizes, verbose=False
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    filters = librosa.filters.mel(
        sr=config.rate, n_fft=config.fft, n_mels=config.mels, fmax=config.highest
    )
    filters *= librosa.fft_frequencies(sr=config.rate, n_fft=config.fft) <= shape.bandwidth

    def answer(samples: np.ndarray, rate: int) -> np.ndarray:
        samples = librosa.resample(samples, orig_sr=rate, target_sr=config.rate)
        power = np.abs(librosa.stft(samples, n_fft=config.fft, hop_length=config.hop)) ** 2
        scaled = librosa.power_to_db(filters @ power, ref=np.max, amin=1e-20).T[None] / 40 + 1
        return session.run(None, {"spectrogram": scaled, "lengths": np.array([scaled.shape[1]])})[0]

    return answer


def speed(run: Path, clips: list[tuple[np.ndarray, int]], scratch: Path) -> str:
    """Return the median milliseconds for one second of sound. The two take turns."""
    session = onnxruntime.InferenceSession(run / "model.onnx", providers=["CPUExecutionProvider"])

    def stock(samples: np.ndarray, rate: int) -> np.ndarray:
        feeds = {"audio": samples[None], "lengths": [len(samples)], "rate": [rate]}
        return session.run(["probabilities"], feeds)[0]

    threadpool_limits(1, "blas")  # Or numpy's threads would fight onnxruntime's, and slow the peer.
    answers, lines = (stock, by_hand(run, scratch)), []
    second = np.concatenate([samples for samples, _ in clips[:9]])[: clips[0][1]], clips[0][1]
    for rate in (16_000, 44_100):
        clip, times = at_rate(second, rate), ([], [])
        assert len({answer(*clip).argmax() for answer in answers}) == 1
        for _ in range(4):
            for answer, own in zip(answers, times, strict=True):
                for _ in range(100):  # In runs, since a session's threads spin after a call.
                    began = perf_counter()
                    answer(*clip)
                    own.append(1000 * (perf_counter() - began))
        ours, peer = map(statistics.median, times)
        lines.append(f"{ours:.2f} ms at {rate} Hz, by hand {peer:.2f}")
    return "; ".join(lines)


def classes(name: str, root: Path, out: Path, scratch: Path, words: list[str]) -> None:
    _, family, *own = CASES[name]
    cost = run_command("train", family, root / "train", "--out", out, "--overwrite", *own, *words)
    model, clips = mltk.load(file := mltk.export(out)), clips_in(root / "test")
    print(
        f"{name}: accuracy {model.evaluate(root / 'test')['accuracy']:.3f}; trained in {cost}; "
        f"{file.stat().st_size / 1e6:.2f} MB; {speed(out, clips, scratch)}; "
        f"the same class at {agreement(model, clips)}",
        flush=True,
    )


def scores(root: Path, out: Path) -> None:
    """Learn one steady sound as normal. Find its test clips with ticks added, and other sounds."""
    test = {folder.name: clips_in(folder) for folder in sorted((root / "test").iterdir())}
    for words in ((), ("--from-scratch",)):
        areas = []
        for name in ("helicopter", "rain", "sea_waves", "chainsaw"):
            flags = ("--task", "score", "--out", out, "--overwrite", *words)
            run_command("train", "auto", root / "train" / name, *flags)
            ticking = [
                (samples + 0.5 * samples.std() / tick.std() * np.resize(tick, len(samples)), rate)
                for (samples, rate), (tick, _) in zip(test[name], test["clock_tick"], strict=True)
            ]
            others = [clip for other in test if other != name for clip in test[other]]
            model = mltk.load(mltk.export(out))
            own, *found = (model.predict(c)["prediction"] for c in (test[name], ticking, others))
            areas.append([roc_auc_score([0] * len(own) + [1] * len(f), [*own, *f]) for f in found])
        ticks, sounds = np.mean(areas, 0)
        print(f"scores {' '.join(words)}: AUC {ticks:.3f} for ticks, {sounds:.3f} for other sounds")


def ten_hours(root: Path, scratch: Path, seconds: int, rate: int) -> None:
    """Train on ten hours, made of the set's clips, for the memory that it takes."""
    files, random = sorted((root / "train").glob("*/*")), np.random.default_rng(0)
    clips = [soundfile.read(file, dtype="float32")[0] for file in files]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for number in range(36_000 // seconds):
            place = number % len(files) if seconds < 60 else number % 2 * 40
            clip = np.roll(clips[place], number * 997), 16_000
            samples = np.resize(at_rate(clip, rate)[0], seconds * rate)
            samples += 1e-3 * random.standard_normal(len(samples), np.float32)
            path = Path(folder, files[place].parent.name, f"{number}.wav")
            path.parent.mkdir(exist_ok=True)
            soundfile.write(path, samples, rate)
        for words in ((), ("--from-scratch",)):
            flags = ("--out", scratch / "long", "--overwrite", *words)
            cost = run_command("train", "auto", folder, *flags)
            print(f"ten hours in clips of {seconds} s {' '.join(words)}: {cost}", flush=True)


def main() -> None:
    parser = arguments(__doc__, [*CASES, "scores", *LONG])
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    given, words = parser.parse_known_args()  # Any others are for `mltk train`.
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in given.only:
            root = unpack(given.data, CASES.get(name, ["esc10"])[0], scratch)
            out = (given.runs or scratch / "runs") / name
            if name in CASES:
                classes(name, root, out, scratch, words)
            elif name == "scores":
                scores(root, out)
            else:
                ten_hours(root, scratch, *LONG[name])


if __name__ == "__main__":
    main()
