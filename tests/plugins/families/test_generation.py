"""Decoding against exhaustive search, CTC against enumeration, and the exported files."""

import itertools
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import sacrebleu
import torch
from torch.nn.functional import ctc_loss

import mltk
from mltk.core.data.ragged import Ragged
from mltk.core.runs.loading import load_run
from mltk.plugins import Generate, run_loop
from mltk.plugins.families import nat
from mltk.plugins.families.nat.aligner import Aligner
from mltk.plugins.families.nat.candidates import Candidates
from mltk.plugins.families.nat.ctc import CTC, best_alignment, summed_ctc
from mltk.plugins.families.nat.cutoff import Cutoff
from mltk.plugins.families.nat.fertility import Fertility
from mltk.plugins.families.transformer.translator import Translator, search
from mltk.plugins.heads.generate.distillation import splices
from mltk.plugins.kinds.sequences.dataset import SequenceDataset
from mltk.plugins.kinds.sequences.shape import Lengths, PairShape
from mltk.plugins.kinds.text.vocabulary import Vocabulary

SMALL = {"task": "generate", "width": 32, "layers": 1, "heads": 2, "dropout": 0, "epochs": 20}
SHAPE = PairShape(Lengths(3, 6, 20), tuple("abcd"), 4)
HEAD = Generate("y", Vocabulary("symbols", False, "xy", ("x", "y")), Lengths(2, 3, 3), 1.0)
SOURCES = torch.tensor([[2, 3, 4, 5, 2], [5, 0, 0, 0, 0], [3, 3, 4, 0, 0]]), torch.tensor([5, 1, 3])


def untrained(kind, seed=0, head=HEAD):
    torch.manual_seed(seed)
    model = kind(nat.Options(width=8, heads=2, layers=2), SHAPE, head).eval().requires_grad_(False)
    for weight in model.decoder.blocks.parameters():
        weight.mul_(3)  # Or each token would only repeat the one before it.
    return model


def ended(ids):
    return list(itertools.takewhile(bool, ids.tolist()))


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = mltk.train("transformer", out=tmp_path_factory.mktemp("teacher"), **SMALL)
    mltk.export(run)
    return run


@pytest.mark.parametrize("seed", range(4))
def test_cached_greedy_decoding_is_the_argmax_of_the_whole_decoder(seed):
    model = untrained(Translator, seed, replace(HEAD, lengths=Lengths(2, 3, 12)))
    for ids, steps, length in zip(model(*SOURCES), *SOURCES, strict=True):
        memory, written = model.encode(steps[None, :length], length[None]), []
        while len(written) < model.max_lengths(length) and all(written):
            states = model.teacher_forced(*memory, torch.tensor([written], dtype=torch.int64))
            written.append(int(model.decoder.logits(states)[0, -1].argmax()))
        assert ended(ids) == ended(torch.tensor(written))


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_best_of_all_answers(seed):
    model = untrained(Translator, seed)
    model.decoder.bias[1] = -1000
    every = [[*ids, 0, 0, 0][:3] for n in range(4) for ids in itertools.product((2, 3), repeat=n)]
    found = run_loop(*search(model, 16), *SOURCES)
    for ids, steps, length in zip(found, *SOURCES, strict=True):
        memory, real = model.encode(steps.expand(15, -1), length.expand(15))
        best = torch.tensor(every)[model.likelihood(memory, real, torch.tensor(every)).argmax()]
        assert ended(ids) == ended(best)


def test_the_ctc_loss_and_its_gradient_are_torchs():
    torch.manual_seed(0)
    logits = torch.randn(3, 6, 30, requires_grad=True)
    target, sizes = torch.tensor([[4, 4, 9], [7, 0, 0], [5, 5, 5]]), torch.tensor([6, 3, 4])
    ours = summed_ctc(logits.log_softmax(2), torch.arange(6) < sizes[:, None], target)
    logs = logits.log_softmax(2).transpose(0, 1)
    peers = ctc_loss(logs, target, sizes, (target > 0).sum(1), reduction="sum", zero_infinity=True)
    torch.testing.assert_close(ours, peers)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, peers)))


def test_the_best_filling_is_the_best_of_all():
    torch.manual_seed(0)
    logits, sizes = torch.randn(3, 6, 3), torch.tensor([6, 4, 5])
    target = torch.tensor([[1, 1, 2], [2, 0, 0], [2, 1, 2]])
    found = best_alignment(logits, torch.arange(6) < sizes[:, None], target)
    for row, size in enumerate(sizes.tolist()):
        valid = [
            list(filling)
            for filling in itertools.product(range(3), repeat=size)
            if [k for k, _ in itertools.groupby(filling) if k] == ended(target[row])
        ]
        assert found[row, :size].tolist() == max(
            valid, key=lambda f: logits[row, range(size), f].sum()
        )


def test_the_aligner_finds_planted_fertilities():
    random = np.random.default_rng(0)
    yields = {2: [2], 3: [3, 4], 4: [], 5: [5, 6, 7], 6: [8], 7: [9], 8: [10]}
    sources = [random.permutation(list(yields))[:4] for _ in range(300)]
    targets = [np.array([y for x in source for y in yields[x]]) for source in sources]
    data = SequenceDataset(Ragged.of_rows(sources), Ragged.of_rows(targets))
    aligner = Aligner(9, 11)
    aligner.fit(data)
    (steps, _), target = data.batch(range(300))
    expected = [[len(yields[x]) for x in source] for source in sources]
    assert aligner.fertilities(steps, steps > 0, target).tolist() == expected


@pytest.mark.parametrize("method", [CTC, Cutoff, Fertility])
def test_a_parallel_answer_does_not_depend_on_its_batch(method):
    model = untrained(method, head=replace(HEAD, lengths=Lengths(2, 6, 30)))
    for ids, steps, length in zip(model(*SOURCES), *SOURCES, strict=True):
        assert ended(ids) == ended(model(steps[None, :length], length[None])[0])
    assert not model(torch.zeros(1, 1, dtype=torch.int64), torch.ones(1, dtype=torch.int64)).any()


def test_the_teacher_picks_the_candidate_that_it_likes_best():
    head = replace(HEAD, lengths=Lengths(2, 6, 30))
    student, judge = untrained(Fertility, 1, head), untrained(Translator, 2, head)
    student.decoder.bias[:2] = -1000
    found = Candidates(student, judge, 5)(*SOURCES)
    for ids, steps, length in zip(found, *SOURCES, strict=True):
        source = steps[None, :length], length[None]
        ends = student.expected_ends(*student.encode(*source))
        totals = (ends[0, -1] + torch.arange(-2, 3)).clamp(min=1)
        answers = [student.write(*student.encode(*source), ends * t / ends[0, -1]) for t in totals]
        best = max(answers, key=lambda answer: judge.likelihood(*judge.encode(*source), answer))
        assert ended(ids) == ended(best[0])


def text_metrics(truth, written, unit):
    head = Generate("y", SimpleNamespace(unit=unit), None, 1.0)
    return head.metrics({"prediction": np.array(written, object)}, np.array(truth, object))


def test_metrics():
    truth, written = ["a b c d e f", "Ein Hund."], ["a b c d x f g", "Ein Hund."]
    found = text_metrics(truth, written, "words")
    assert (found["exact_match"], found["token_error_rate"]) == (0.5, 2 / 8)
    assert found["bleu"] == sacrebleu.corpus_bleu(written, [truth]).score
    assert text_metrics(["kitten"], ["sitting"], "characters")["token_error_rate"] == 0.5


def test_one_run_takes_a_string_to_a_string(teacher, cli):
    path = teacher.path / "model.onnx"
    network = [node for node in onnx.load(path).graph.node if "front" not in node.name]
    assert [node.op_type for node in network].count("Loop") == 1
    texts = np.array(["ABK", "", "dex"], object)
    [written] = onnxruntime.InferenceSession(path).run(None, {"text": texts})
    assert written.tolist() == ["alfa bravo kilo", "", "delta echo x ray"]
    Path("t.code").write_text("abk\ndex\n")
    Path("t.spoken").write_text("alfa bravo kilo\ndelta echo\n")
    assert cli("evaluate", teacher, "t", "--json").json()["exact_match"] == 0.5
    assert cli("predict", teacher, "t.code").table()["prediction"].tolist() == list(written[::2])


def test_a_student_learns_its_teachers_answers_and_not_the_datas(teacher, caplog):
    frame = pd.read_csv(teacher.path / "example.csv", keep_default_na=False)
    turned = frame.assign(spoken=[" ".join(text.split()[::-1]) for text in frame["spoken"]])
    settings = {**SMALL, "target": "spoken", "teacher": teacher.path, "method": "fertility"}
    settings["splices"] = False
    student = mltk.train("nat", turned, **settings | {"epochs": 8})
    assert student.metrics["valid"]["exact_match"] < 0.2
    trained = load_run(student)
    source = torch.from_numpy(trained.spec.preprocessor.encoding.ids(np.array(["abk"])).padded())
    ids = trained.model(source.long(), torch.tensor([3])).numpy()
    assert trained.spec.head.predict(ids)["prediction"][0] == "alfa bravo kilo"
    assert "random weights" not in caplog.text

    [cache] = (teacher.path / "taught").iterdir()
    written = cache.stat().st_mtime_ns
    mltk.train("nat", turned, **settings | {"epochs": 1, "width": 16})
    assert cache.stat().st_mtime_ns == written and "random weights" in caplog.text


def test_splices_join_a_start_to_an_end_at_a_unit_that_both_have():
    assert set(splices(np.array(["cat", "mad"], object), 99, 0)) == {"cad", "mat"}
    texts = np.array(["the cat sat", "a cat ran off"], object)
    assert set(splices(texts, 99, 0)) == {"the cat ran off", "a cat sat"}


def test_a_student_of_a_small_set_learns_made_up_sources_with_a_shallower_decoder(teacher):
    frame = pd.read_csv(teacher.path / "example.csv", keep_default_na=False)[:60]
    settings = {"width": 16, "epochs": 24, "batch_size": 128, "warm_start": False}
    student = mltk.train("nat", frame, target="spoken", teacher=teacher.path, **settings)
    assert len(student.history) == 4 and len(load_run(student).model.decoder.blocks) == 2


@pytest.mark.matrix
def test_a_beam_and_candidates_export(teacher, cli):
    cli("export", teacher, "--beam", 4, "-o", "beam.onnx")
    student = mltk.train("nat", method="fertility", teacher=teacher.path, **SMALL)
    for path in ("beam.onnx", mltk.export(student, candidates=3)):
        assert mltk.load(path).predict(["abk", ""])["prediction"].tolist() == [
            "alfa bravo kilo",
            "",
        ]


def test_misuse(teacher, shop_run, cli):
    assert "not exported with --beam" in cli("export", shop_run, "--beam", 2, fails=True).output
    assert "at least 1" in cli("export", teacher, "--beam", 0, fails=True).output
    assert "cannot teach" in cli("train", "nat", "--teacher", shop_run, fails=True).output
    student = mltk.train("nat", **SMALL | {"epochs": 1})
    assert "--method fertility" in cli("export", student, "--candidates", 2, fails=True).output
