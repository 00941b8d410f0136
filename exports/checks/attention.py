"""Tests a kind of attention against its contract."""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from mltk.core.contract.attention import Attention, AttentionSpec, make_attention
from mltk.core.errors import MltkError, error_summary
from mltk.core.onnx.passes import strip_metadata
from mltk.exports.onnx import verify
from mltk.exports.onnx.convert import to_onnx

Step = tuple[str, Callable[[], object], bool]  # A check's name, and whether later ones need it.

_SPEC = AttentionSpec(heads=4, size=8, length=800)
_NAMES = ("queries", "keys", "values", "real")


def attention_checks(name: str) -> Iterator[Step]:
    plain = _Variant(name, _SPEC)
    yield "builds", plain.builds, True
    variants = (plain, _Variant(name, replace(_SPEC, causal=True)))
    for variant in variants if plain.layer.can_be_causal else [plain]:
        causal = "causal: " if variant.spec.causal else ""
        if causal:
            yield "causal: no position sees a later one", variant.looks_back, False
        yield f"{causal}padding has no weight", variant.ignores_padding, False
        yield f"{causal}onnxruntime agrees with torch at other lengths", variant.exports, False


class _Variant:
    def __init__(self, name: str, spec: AttentionSpec) -> None:
        self.name, self.spec = name, spec
        self.random = torch.Generator().manual_seed(0)

    @functools.cached_property
    def layer(self) -> Attention:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            for length in (self.spec.length, 64):
                try:
                    return make_attention(self.name, replace(self.spec, length=length)).eval()
                except MltkError as error:
                    refusal = error
        raise refusal

    @property
    def traced(self) -> int:
        return min(2 * self.layer.block + 7, self.layer.longest or 10_000)

    def inputs(self, *lengths: int) -> tuple[Tensor, ...]:
        size = (3, len(lengths), self.spec.heads, max(lengths), self.spec.size)
        real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        return (*torch.randn(size, generator=self.random), real)

    def builds(self) -> None:
        queries, keys, values, real = self.inputs(self.traced, 1)
        tensors = [tensor.requires_grad_() for tensor in (queries, keys, values[..., :3])]
        mixed, values = copy.deepcopy(self.layer).train()(*tensors, real), tensors[2]
        if mixed.shape != values.shape:
            raise MltkError(
                f"It gives {list(mixed.shape)} for values of {list(values.shape)}. Return their "
                "shape; their size need not be that of the keys."
            )
        mixed.sum().backward()
        if not all(t is None or t.isfinite().all() for t in (mixed, *(t.grad for t in tensors))):
            raise MltkError("It gives NaN or infinity beside padding. Mask with -1e9, not -inf.")

    @torch.no_grad()
    def ignores_padding(self) -> None:
        for length in self.lengths():
            *tensors, real = self.inputs(length, self.lengths()[-1])
            together = self.layer(*tensors, real)[:1, :, :length]
            alone = self.layer(*(t[:1, :, :length] for t in tensors), real[:1, :length])
            if not (gap := (together - alone).abs().max()) <= verify.TOLERANCE:
                raise MltkError(
                    f"A sequence of {length} changes by {gap:.2g} when a longer one joins its "
                    "batch. Mask the keys with `real`, and let no size follow the padded length."
                )

    @torch.no_grad()
    def looks_back(self) -> None:
        *tensors, real = self.inputs(self.traced)
        before = self.layer(*tensors, real)
        for cut in (1, self.traced // 2, self.traced - 1):
            changed = [torch.cat([t[:, :, :cut], 1 - t[:, :, cut:]], 2) for t in tensors]
            gap = (self.layer(*changed, real) - before)[:, :, :cut].abs().max()
            if not gap <= verify.TOLERANCE:
                raise MltkError(
                    "It says that it can be causal, but a later position has an effect."
                )

    def lengths(self) -> list[int]:
        block, most = self.layer.block, self.layer.longest or 10_000
        edges = (1, block - 1, block, block + 1, max(300, 10 * self.traced))
        return sorted({min(max(n, 1), most) for n in edges})

    def exports(self) -> None:
        example = dict(zip(_NAMES, self.inputs(self.traced, 2), strict=True))
        free = dict.fromkeys(_NAMES, (0, 2)) | {"real": (0, 1)}
        proto = strip_metadata(to_onnx(self.layer, example, free=free).proto)
        verify.check_operators(proto)
        session = verify.open_graph(proto)
        used = {value.name for value in proto.graph.input}
        for lengths in (case for n in self.lengths() for case in ([n], [n, (n + 1) // 2, 1])):
            inputs = self.inputs(*lengths)
            feeds = {n: t.numpy() for n, t in zip(_NAMES, inputs, strict=True) if n in used}
            try:
                [given] = session.run(feeds).values()
                with torch.no_grad():
                    gaps = (self.layer(*inputs) - torch.from_numpy(given)).abs()
            except Exception as error:
                raise MltkError(
                    f"The graph fails at lengths {lengths} ({error_summary(error)}). "
                    f"{verify.FROZEN}"
                ) from error
            worst = (gaps.amax(3) * inputs[3][:, None]).flatten(1)  # [sequences, heads × length]
            # A near-tie may move the positions around it, but not most of a sequence.
            tied = self.layer.ties(inputs[0], inputs[1], inputs[3])
            gap = worst.amax(1).where(~tied, worst.quantile(0.75, 1)).max()
            if not gap <= verify.TOLERANCE:
                raise MltkError(
                    f"At lengths {lengths}, onnxruntime differs from torch by {gap:.2g}. Look for "
                    "a Python `if` on the length, which is frozen in converting."
                )
