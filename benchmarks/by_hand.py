"""The Python that an engineer writes around a plain export, with the run's own statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

Preprocessing = Callable[[dict[str, Any]], list[Any]]


def preprocessing(spec: Any) -> dict[str, Preprocessing]:
    """Return each way to turn the file's inputs into the network's, by name."""
    makers = {"table": _table, "image": _image, "text": _text, "graph": _graph}
    ways = {"by hand": makers[spec.kind](spec.preprocessor)}
    if spec.kind == "table":
        ways["with dictionaries"] = _table_by_dictionaries(spec.preprocessor)
    return ways


def postprocessing(head: Any) -> Callable[[Any], object]:
    if head.task == "classify":
        classes = np.array(head.classes, object)

        def classify(logits: Any) -> object:
            odds = np.exp(logits - logits.max(1, keepdims=True))
            return classes[logits.argmax(1)], odds / odds.sum(1, keepdims=True)

        return classify
    if head.task == "generate":
        pieces = head.vocabulary.pieces[1]
        return lambda ids: ["".join(row).lstrip() for row in pieces[ids].tolist()]
    return lambda outputs: outputs[:, 0] * head.scale + head.mean


def _statistics(fields: Any) -> Any:
    return np.array([(f.spread.centre, f.spread.scale) for f in fields], np.float32).T


def _table(table: Any) -> Preprocessing:
    """scikit-learn's transformers, on arrays: a ColumnTransformer on a DataFrame is slower."""
    centres, scales = _statistics(table.numbers)
    scaler = StandardScaler().fit([centres - scales, centres + scales])
    levels = [list(field.levels) for field in table.categories]
    encoder = OrdinalEncoder(
        categories=levels, dtype=np.int64, handle_unknown="use_encoded_value", unknown_value=-1
    ).fit(np.array([[own[0] for own in levels]], object))
    return lambda feeds: [
        np.nan_to_num(scaler.transform(np.column_stack([feeds[f.name] for f in table.numbers]))),
        encoder.transform(np.column_stack([feeds[f.name] for f in table.categories])) + 1,
    ]


def _table_by_dictionaries(table: Any) -> Preprocessing:
    """No library's checks of its input, which take most of scikit-learn's time on one row."""
    centres, scales = _statistics(table.numbers)
    ids = {f.name: {level: n for n, level in enumerate(f.levels, 1)} for f in table.categories}

    def encode(feeds: dict[str, Any]) -> list[Any]:
        numbers = (np.array([feeds[f.name] for f in table.numbers]).T - centres) / scales
        codes = [[own.get(cell, 0) for cell in feeds[name].tolist()] for name, own in ids.items()]
        return [np.where(np.isnan(numbers), 0, numbers), np.array(codes).T]

    return encode


def _image(fitted: Any) -> Preprocessing:
    """The images have the network's size already, so the peer is spared resizing them."""
    shape = fitted.shape
    mean, std = (255 * np.array(v, np.float32)[:, None, None] for v in (shape.mean, shape.std))
    return lambda feeds: [(feeds["image"].transpose(0, 3, 1, 2) - mean) / std]


def _text(fitted: Any) -> Preprocessing:
    if hasattr(fitted.encoding, "definition"):
        return published_tokenizer(fitted.encoding)
    return learnt_tokenizer(fitted.vocabulary)


def published_tokenizer(stored: Any) -> Preprocessing:
    return _padded(Tokenizer.from_str(stored.definition))


def learnt_tokenizer(vocabulary: Any) -> Preprocessing:
    """Hugging Face's tokeniser, with the same vocabulary and rule."""
    ids = {"[PAD]": 0, "[UNK]": 1, **vocabulary.ids}
    steps = [normalizers.NFD(), *[normalizers.Lowercase()] * vocabulary.fold]
    if vocabulary.whole:
        tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        model = models.WordPiece(ids, unk_token="[UNK]", continuing_subword_prefix="")
        tokenizer, steps = Tokenizer(model), [*steps, normalizers.Prepend(" ")]
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(" [^ ]+"), "isolated")
    tokenizer.normalizer = normalizers.Sequence(steps)
    return _padded(tokenizer)


def _padded(tokenizer: Tokenizer) -> Preprocessing:
    tokenizer.enable_padding()

    def encode(feeds: dict[str, Any]) -> list[Any]:
        tokens = np.array([one.ids for one in tokenizer.encode_batch_fast(feeds["text"].tolist())])
        return [tokens, (tokens > 0).sum(1)]

    return encode


def _graph(fitted: Any) -> Preprocessing:
    centres, scales = _statistics(fitted.features.numbers)

    def arrange(feeds: dict[str, Any]) -> list[Any]:
        nodes, (source, target), graph = feeds["nodes"], feeds["edges"], feeds["graph"]
        count = len(nodes)
        loops = np.arange(count) * (count + 1)
        keys = np.unique(np.concatenate([target * count + source, source * count + target, loops]))
        edges, weights = np.stack(np.divmod(keys, count)[::-1]), np.ones(len(keys), np.float32)
        return [(nodes - centres) / scales, edges, weights, graph, np.bincount(graph)]

    return arrange
