"""A detector's metrics, suppression and threshold, on made-up outputs."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mltk import MltkError
from mltk.core.contract.head import scored
from mltk.plugins import GraphBuilder, Port, Session, records
from mltk.plugins.heads.detect import BoxOptions, Detect
from mltk.plugins.heads.detect.decoder import _softened

HEAD = Detect("boxes", ("a", "b", "c"), 40, 60, threshold=0.4)


def made_up(seed, photos=25):
    """Return true boxes of every size, some of them crowds, and rough guesses at them."""
    random = np.random.default_rng(seed)
    truth, boxes, scores = {"boxes": [], "classes": [], "crowds": []}, [], []
    for count in random.integers(0, 9, photos):
        corners = random.uniform(0, 300, (count + 3, 2))
        true = np.c_[corners, corners + 10 * np.exp(random.uniform(0, 3, (count + 3, 1)))]
        classes, near = random.integers(3, size=count + 3), random.integers(count + 3, size=60)
        noise = random.normal(0, 0.12, (60, 4)) * (true[near, 2:3] - true[near, :1])
        boxes.append(true[near] + noise)
        scores.append(random.random((60, 3)) ** 2 * (0.15 + 0.85 * np.eye(3)[classes[near]]))
        truth["boxes"].append(true[:count].astype("f"))
        truth["classes"].append(classes[:count])
        truth["crowds"].append(np.int8(random.random(count) < 0.1))
    outputs = records(boxes=np.float32(boxes), scores=np.float32(scores))
    return {"outputs": outputs, "truth": records(**truth)}


def listed(photo, box, number, **more):
    x1, y1, x2, y2 = map(float, box)
    sides = x2 - x1, y2 - y1
    return {"image_id": photo, "category_id": int(number), "bbox": [x1, y1, *sides], **more} | {
        "area": sides[0] * sides[1]
    }


@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_pycocotools(seed):
    scorer, true, found = scored(HEAD, made_up(seed)), [], []
    for photo, (own, guesses) in enumerate(
        zip(scorer.truth, scorer.answers["candidates"], strict=True)
    ):
        for box, number, crowd in zip(own["boxes"], own["classes"], own["crowds"], strict=True):
            if number >= 0:
                true.append(listed(photo, box, number, iscrowd=int(crowd), id=len(true) + 1))
        found += [listed(photo, g[:4], g[5], score=float(g[4])) for g in guesses if g[4]]
    peer, photos = COCO(), [{"id": n} for n in range(25)]
    peer.dataset = {"info": {}, "images": photos, "categories": photos[:3], "annotations": true}
    peer.createIndex()
    judge = COCOeval(peer, peer.loadRes(found), "bbox")
    for step in (judge.evaluate, judge.accumulate, judge.summarize):
        step()
    metrics = scorer.metrics()
    own = [metrics[name] for name in ("map", "map50", "map_small", "map_medium", "map_large")]
    assert own == pytest.approx(judge.stats[[0, 1, 3, 4, 5]], abs=1e-9)
    assert 0.1 < metrics["map"] < 0.9


def test_the_graph_suppresses_as_numpy_does_whatever_the_batch():
    outputs, graph = made_up(0)["outputs"], GraphBuilder("back")
    outputs["scores"][3] = 0
    ports = (
        Port(f"raw_{n}", "float32", ("batch", *outputs[n].shape[1:])) for n in HEAD.output_names
    )
    HEAD.to_onnx(graph, {port.name[4:]: graph.input(port) for port in ports})
    session, wanted = Session(graph.model().SerializeToString()), HEAD.predict(outputs)
    for rows in (slice(None), slice(3, 4), slice(7, 8)):
        answers = session.run({f"raw_{n}": outputs[n][rows].copy() for n in HEAD.output_names})
        assert all(np.array_equal(answers[name], own[rows]) for name, own in wanted.items())
    assert not wanted["prediction"][3].any()


@pytest.mark.parametrize("name", ["prediction", "scores", "boxes", "candidates"])
def test_verification_sees_a_change_in_any_output(name):
    answers = HEAD.predict(made_up(0)["outputs"])
    changed = (
        np.where(answers[name] == "a", "b", answers[name])
        if name == "prediction"
        else answers[name] * 1.01
    )
    assert HEAD.scorer(HEAD, answers).difference(answers) == 0
    assert HEAD.scorer(HEAD, answers).difference(answers | {name: changed}) > 1e-3


def test_a_threshold_reaches_its_goal():
    validation = made_up(0)

    def reached(goal):
        return scored(HEAD.for_export(BoxOptions(goal), validation), validation).metrics()

    assert 0.7 <= reached("recall=0.7")["recall"] < 0.72
    assert 0.45 <= reached("precision=0.45")["precision"] < 0.47
    assert reached("cost=1:9")["recall"] > reached("cost=3:1")["recall"]
    assert reached("0.9")["map"] == reached("0.1")["map"]
    validation["outputs"]["scores"][:5] = 0
    with pytest.raises(MltkError, match=r"No threshold reaches --threshold recall=0.99.* is 0\.\d"):
        reached("recall=0.99")


def test_a_box_behind_a_better_one_of_its_class_ranks_lower():
    boxes = torch.tensor([[[0.0, 0, 30, 10], [10, 0, 40, 10], [10, 0, 40, 10], [50, 0, 60, 10]]])
    scores, chances = torch.tensor([[0.9, 0.8, 0.7, 0.6]]), torch.eye(2)[None, [0, 0, 1, 0]]
    wanted = [0.9, 0.8 * np.exp(-(0.5**2) / 0.3), 0.7, 0.6]
    assert _softened(scores, boxes, chances)[0].tolist() == pytest.approx(wanted, abs=1e-5)
