"""Tiny published models with random weights, saved as `transformers` saves real ones."""

import functools
import json

import httpx2
import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
from tokenizers import models, pre_tokenizers, trainers

import mltk

TOPICS = {
    "food": ["bread", "soup", "café", "crème", "rice", "lunch"],
    "sport": ["goal", "match", "team", "score", "run", "coach"],
    "money": ["bank", "card", "loan", "fee", "cash", "rate"],
}
FILLERS = ["the", "a", "of", "it's", "we'll", "Zoë", ",", "!", "中文", "2024"]
SPECIAL = ("pad", "bos", "eos", "cls", "sep")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="session")
def texts():
    random = np.random.default_rng(0)
    topics = random.choice(list(TOPICS), 120)
    words = [random.choice(2 * TOPICS[t] + FILLERS[:6], random.integers(3, 9)) for t in topics]
    return pd.DataFrame({"text": list(map(" ".join, words)), "topic": topics})


def _tokenizer(kind):
    import transformers

    words = [*FILLERS, *(word for topic in TOPICS.values() for word in topic)]
    letters = sorted(set("".join(words).lower()) | set("abcdefghijklmnopqrstuvwxyz:"))
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "roberta":
        bpe = tokenizers.Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=320, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
        )
        bpe.train_from_iterator(words, trainer)
        merges = list(map(tuple, json.loads(bpe.to_str())["model"]["merges"]))
        return transformers.RobertaTokenizer(vocab=bpe.get_vocab(), merges=merges)
    if kind == "xlm-roberta":
        pieces = dict.fromkeys([*specials, "▁", *letters, *(f"▁{word}" for word in words)])
        return transformers.XLMRobertaTokenizer(vocab=[(p, -1 - len(p) / 2) for p in pieces])
    specials = (
        [*specials, "[UNK]"] if kind == "mpnet" else ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    )
    pieces = dict.fromkeys([*specials, *letters, *(f"##{c}" for c in letters), *words])
    make = transformers.MPNetTokenizer if kind == "mpnet" else transformers.BertTokenizer
    return make(vocab={piece: number for number, piece in enumerate(pieces)})


def _save_model(folder, kind, **settings):
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    for name, value in model.state_dict().items():  # Or every norm and bias would be neutral.
        if value.is_floating_point():
            value += 0.1 * (torch.rand_like if "var" in name else torch.randn_like)(value)
    model.save_pretrained(folder)


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """Returns the folder of a model of some architecture, which reads 24 tokens."""

    @functools.cache
    def make(kind):
        folder, tokenizer = tmp_path_factory.mktemp(kind), _tokenizer(kind)
        tokenizer.save_pretrained(folder)
        hidden = {"hidden_dim" if kind == "distilbert" else "intermediate_size": 64}
        positions = 26 if kind in ("roberta", "xlm-roberta", "mpnet") else 24
        sizes = {**SIZES, **hidden, "vocab_size": len(tokenizer)}
        if kind == "modernbert":  # Its second layer sees only its neighbours.
            sizes |= {"local_attention": 4, **{f"{t}_token_id": 1 for t in SPECIAL}}
        _save_model(folder, kind, max_position_embeddings=positions, **sizes)
        return folder

    return make


@pytest.fixture(scope="session")
def image_model(tmp_path_factory):
    """Returns the folder of a model of some architecture, which takes 32x32 pixels."""
    stages = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
    settings = {
        "resnet": ({**stages, "layer_type": "bottleneck"}, {"size": 32, "crop_pct": 0.8}),
        "resnet-basic": ({**stages, "layer_type": "basic"}, {"size": 32, "crop_pct": 0.8}),
        "vit": (
            {**SIZES, "intermediate_size": 32, "image_size": 32, "patch_size": 8},
            {"size": {"height": 32, "width": 32}, "resample": 2},
        ),
        "convnext": (
            {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "drop_path_rate": 0.5},
            {"size": {"shortest_edge": 32}},
        ),
        "swin": (
            {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
            {"size": 32},
        ),
        "deit": (
            {**SIZES, "intermediate_size": 32, "image_size": 48, "patch_size": 8},
            {"size": 32},
        ),
        "clip": (
            {
                "vision_config": {
                    **SIZES,
                    "intermediate_size": 32,
                    "image_size": 32,
                    "patch_size": 8,
                },
                "text_config": {**SIZES, "intermediate_size": 32},
            },
            {"size": 32},
        ),
        "dinov2": (
            {**SIZES, "image_size": 56, "patch_size": 8},
            {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 32},
        ),
    }

    @functools.cache
    def make(kind):
        folder, (layers, preparation) = tmp_path_factory.mktemp(kind), settings[kind]
        _save_model(folder, kind.split("-")[0], **layers)
        scale = {"resample": 3, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
        (folder / "preprocessor_config.json").write_text(json.dumps(scale | preparation))
        return folder

    return make


@pytest.fixture(scope="session")
def tuned_run(text_model, texts, tmp_path_factory):
    """An exported BERT that classifies texts."""
    out, model = tmp_path_factory.mktemp("tuned"), str(text_model("bert"))
    options = {"target": "topic", "learning_rate": 3e-3, "epochs": 6, "batch_size": 16}
    with pytest.MonkeyPatch.context() as patched:  # A weak probe, so that tuning is sure to help.
        patched.setattr("mltk.plugins.encoders.transfer.probe._PENALTIES", [10.0])
        patched.setattr("mltk.core.training.unlabelled.class_names", lambda *_: None)
        run = mltk.train(
            "transformer", pd.concat([texts] * 2), pretrained=model, out=out, **options
        )
    mltk.export(run)
    return run


@pytest.fixture(scope="session")
def published():
    """Returns the path of a real model's file, or skips the test if the hub cannot be reached."""

    def download(name, file):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

        try:
            return hf_hub_download(name, file)
        except (LocalEntryNotFoundError, httpx2.TransportError) as error:
            # The client gives the first also for a refusal, which has a response behind it.
            cause = error if isinstance(error, httpx2.TransportError) else error.__cause__
            if not isinstance(cause, httpx2.TransportError | OfflineModeIsEnabled):
                raise
            pytest.skip(f"Hugging Face cannot be reached for {name} ({type(cause).__name__})")

    return download
