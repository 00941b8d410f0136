"""Positions, windows and the picture."""

import math

import pytest
import torch
from PIL import Image

import mltk
from mltk.plugins.families.transformer import Stack
from mltk.plugins.families.transformer.encoder import Encoder
from mltk.plugins.families.transformer.positions import Rotation, sinusoids
from mltk.plugins.families.transformer.sizes import Sizes


def test_a_block_is_torchs_pre_norm_layer():
    torch.manual_seed(0)
    [block] = Encoder(Sizes(Stack(), 16, 1, "rotary", 0), 9).eval().blocks
    peer = torch.nn.TransformerEncoderLayer(16, 4, 32, 0, batch_first=True, norm_first=True)
    peer.self_attn.in_proj_weight = block.mix.project.weight
    peer.self_attn.in_proj_bias = block.mix.project.bias
    peer.self_attn.out_proj, peer.linear1, peer.linear2 = (
        block.mix.output,
        block.feed[1],
        block.feed[3],
    )
    x, real = torch.randn(2, 9, 16), torch.arange(9) < torch.tensor([[9], [4]])
    torch.testing.assert_close(
        block(x, real, None)[real], peer(x, src_key_padding_mask=~real)[real]
    )


def test_sinusoids():
    angles = [7 / 10_000 ** (2 * i / 6) for i in range(3)]
    expected = torch.tensor([*map(math.sin, angles), *map(math.cos, angles)])
    torch.testing.assert_close(sinusoids(torch.tensor([7]), 6)[0], expected)


def test_rotary_scores_depend_on_distance_alone():
    turn = Rotation(torch.arange(20), 8)
    q, k = (turn(vector.expand(20, 8)) for vector in torch.randn(2, 8))
    scores = q @ k.T
    torch.testing.assert_close(scores[5:, 5:], scores[:-5, :-5], atol=1e-5, rtol=0)
    assert scores[0].std() > 0.01


@pytest.mark.parametrize("settings", [{"positions": "learnt"}, {"attention": "linformer"}])
def test_a_bounded_encoder_reads_a_long_sequence_in_windows(settings):
    encoder = Encoder(
        Sizes.of(Stack(heads=2, **settings), width=8, layers=2, positions="rotary", dropout=0), 10
    ).eval()
    x = torch.randn(2, 25, 8)
    parts = [encoder(part, torch.tensor([part.shape[1]])) for part in x[1:, :13].split(10, 1)]
    torch.testing.assert_close(encoder(x, torch.tensor([25, 13]))[1:, :13], torch.cat(parts, 1))


def test_the_picture_takes_any_text():
    rows = [{"text": f"$x^ 我 {n % 2} \\frac $", "label": n % 2} for n in range(20)]
    run = mltk.train(
        "transformer", rows, unit="symbols", attention="mixed", width=8, layers=1, epochs=1
    )
    assert len(Image.open(run.path / "attention.png").getcolors(1 << 24)) > 50


def test_misuse(cli):
    assert "multiple of --heads" in cli("train", "transformer", "--heads", 3, fails=True).output
    result = cli("train", "transformer", "--causal", "--attention", "linformer", fails=True)
    assert "cannot be causal" in result.output


@pytest.mark.parametrize("positions", ["rotary", "learnt"])
def test_packing_changes_no_real_positions_state(monkeypatch, positions):
    torch.manual_seed(0)
    encoder = Encoder(Sizes(Stack(), 16, 2, positions, 0), 6).eval()
    x, lengths = torch.randn(3, 9, 16), torch.tensor([4, 9, 1])
    real, padded, rows = torch.arange(9) < lengths[:, None], encoder(x, lengths), []
    encoder.blocks[1].feed.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    torch.testing.assert_close(encoder(x, lengths)[real], padded[real])
    assert rows == [14 if positions == "rotary" else 16]  # An empty window has one position.
