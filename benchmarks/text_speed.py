"""The speed of exported transformers and of their tokenisers, beside the best export by hand."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import by_hand
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch
import transformers
from common import arguments
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from subwords import MINILM, MODELS

import mltk
from mltk.core.onnx.sessions import Session, settings, usable_cpus
from mltk.core.timing import time_interleaved
from mltk.exports.onnx.convert import quiet
from mltk.plugins.families.transformer.encoder import Encoder
from mltk.plugins.kinds.text.encoding import TokenEncoder
from mltk.plugins.kinds.text.published import PublishedEncoder
from mltk.plugins.kinds.text.vocabulary import count_chunks, fit_vocabulary

FLOAT = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # Fused operators hide their types.


class Pooled(torch.nn.Module):
    """The same classifier, as one would write it for a plain export."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(MINILM, attn_implementation="eager")
        self.output = torch.nn.Linear(self.encoder.config.hidden_size, classes)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        vectors = torch.nn.functional.normalize((states * mask[..., None]).sum(1))
        return self.output(vectors).softmax(1)


def minilm(data: Path, folder: Path, threads: int) -> None:
    train, test = (pd.read_csv(data / f"banking77/{part}.csv.gz") for part in ("train", "test"))
    few = train.groupby("category").head(10)
    run = mltk.train(
        "transformer", few, target="category", pretrained=MINILM, freeze=True, out=folder / "run"
    )
    files = {"fp32": mltk.export(run)}
    files["int8"] = mltk.export(run, folder / "ours.onnx", precision="int8", data=few, max_loss=5)
    ours = {name: Session(path.read_bytes(), threads) for name, path in files.items()}
    tokenizer = mltk.load(files["fp32"], device="cpu").spec.preprocessor.encoding
    library = transformers.AutoTokenizer.from_pretrained(MINILM).backend_tokenizer
    library.enable_padding()

    def encode(texts: np.ndarray) -> dict[str, np.ndarray]:
        batch = library.encode_batch_fast(texts.tolist())
        return {
            "ids": np.array([e.ids for e in batch]),
            "mask": np.array([e.attention_mask for e in batch]),
        }

    texts, plain = test.text.to_numpy(object), str(folder / "plain.onnx")
    example = tuple(map(torch.from_numpy, encode(texts[:3]).values()))
    with quiet():
        free = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)] * 2
        torch.onnx.export(Pooled(77).eval(), example, plain, dynamic_shapes=free, verbose=False)
        fused = optimize_model(plain, "bert", num_heads=12, hidden_size=384).model
        onnx.save(fused, folder / "fused.onnx")
        quantize_dynamic(folder / "fused.onnx", folder / "int8.onnx", extra_options=FLOAT)
    peers = {
        name: onnxruntime.InferenceSession(folder / f"{name}.onnx", settings(threads))
        for name in ("plain", "fused", "int8")
    }
    for name, path in files.items():
        accuracy = mltk.load(path, device="cpu").evaluate(test)["accuracy"]
        print(f"{name}: {path.stat().st_size / 1e6:.1f} MB, test accuracy {accuracy:.4f}")
    calls = {"our tokeniser": tokenizer.tensors}
    calls |= {f"our {n}": lambda t, s=s: s.run({"text": t}) for n, s in ours.items()}
    calls |= {f"their {n}": lambda t, s=s: s.run(None, encode(t)) for n, s in peers.items()}
    report(calls, texts)
    print("On TREC's questions, which are all short:")
    report(calls, pd.read_csv(data / "trec/train.csv").question.to_numpy(object))


def tokenisers(data: Path, folder: Path, threads: int) -> None:
    """Time each tokenising graph on 1,024 texts, in as many blocks as there are threads."""
    sets = {
        "SST-2": pd.read_csv(data / "sst2/test.tsv", sep="\t").sentence,
        "banking77": pd.read_csv(data / "banking77/test.csv.gz").text[::3],
        "reviews": pd.read_csv(data / "clothing_reviews/reviews.csv.gz")["Review Text"].dropna(),
    }
    sample, both = sets["SST-2"].to_numpy(object), {}
    chunks = count_chunks(pd.read_csv(data / "sst2/train.tsv", sep="\t").sentence, fold=True)
    for unit in ("words", "subwords"):
        encoder = TokenEncoder(fit_vocabulary(chunks, unit, True, None), None)
        both[unit] = encoder.to_onnx(), by_hand.learnt_tokenizer(encoder.vocabulary)
    for name in MODELS:
        tokenizer = PublishedEncoder.read(name, sample[:10]).tokenizer
        both[name] = tokenizer.to_onnx(), by_hand.published_tokenizer(tokenizer)
    threads = threads or usable_cpus()
    with ThreadPoolExecutor(threads) as pool:
        for name, (graph, library) in both.items():
            session, ratios = Session(graph.SerializeToString(), threads=1), []
            for label, column in sets.items():
                texts = column.to_numpy(object)[:1024]
                blocks = [{"text": block} for block in np.array_split(texts, threads)]
                calls = {
                    "ours": lambda s=session, b=blocks: list(pool.map(s.run, b)),
                    "theirs": partial(library, {"text": texts}),
                }
                times = time_interleaved(calls, 3)
                ratios.append(
                    f"{label} {times['ours']:.1f} ms ({times['theirs'] / times['ours']:.2f})"
                )
            print(f"{name}, times Hugging Face's speed: {', '.join(ratios)}", flush=True)


def report(calls: dict[str, Callable[[np.ndarray], object]], texts: np.ndarray) -> None:
    """Print the time of a call, on batches in file order from all over the texts."""
    for size, count, rounds in ((1, 12, 7), (64, 4, 2)):
        starts = np.linspace(0, len(texts) - size, count + 2).astype(int)[1:-1]
        batches = [texts[start : start + size] for start in starts]
        each = {name: lambda c=call, b=batches: list(map(c, b)) for name, call in calls.items()}
        times = (f"{n} {ms / count:.3g}" for n, ms in time_interleaved(each, rounds).items())
        print(f"ms for a batch of {size}: {', '.join(times)}", flush=True)


def scratch(data: Path, folder: Path, threads: int) -> None:
    """Time the default `transformer` as it is exported, and with its dense layers on padding."""
    train, test = (pd.read_csv(data / f"banking77/{part}.csv.gz") for part in ("train", "test"))
    run = mltk.train("transformer", train, target="category", max_time=1, out=folder / "run")
    sessions = {"packed": Session(mltk.export(run).read_bytes(), threads)}

    def padded(encoder: Encoder, x: torch.Tensor, *others: Any) -> torch.Tensor:
        for block in encoder.blocks:
            x = block(x, *others)
        return encoder.norm(x)

    with mock.patch.object(Encoder, "_read_packed", padded):
        sessions["padded"] = Session(mltk.export(run).read_bytes(), threads)
    calls = {name: lambda t, s=s: s.run({"text": t}) for name, s in sessions.items()}
    report(calls, test.text.to_numpy(object))


def main() -> None:
    cases = {"minilm": minilm, "scratch": scratch, "tokenisers": tokenisers}
    parser = arguments(__doc__, list(cases))
    parser.add_argument("--threads", type=int, default=0, help="by default, one for each core")
    given = parser.parse_args()
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](given.data, Path(folder), given.threads)


if __name__ == "__main__":
    main()
