"""The ways to run an Exchange, for tests that must hold in all of them."""

from typing import NamedTuple

import numpy as np
import pytest

import symtile as st


class Mode(NamedTuple):
    low_latency: bool = False
    split: bool = False
    quantize: bool = False
    mapped: int = 0
    """The ranks in each group that map each other; 0 for all."""
    bulk: bool = False
    """Batches of 5 tokens count as large, so ranks and rounds differ in their kernels."""
    shared: bool = False
    """With the kernels of ranks that share a GPU."""

    def __str__(self):
        names = "low-latency", "split", "fp8", f"nodes-of-{self.mapped}", "bulk", "shared"
        return "-".join(name for name, on in zip(names, self, strict=True) if on) or "plain"

    def exchange(self, world, *sizes, **settings):
        ex = st.moe.Exchange(world, *sizes, low_latency=self.low_latency, **settings)
        if self.bulk:
            ex._launches.bulk_from = 0 if world._shares_gpu else 5
        if self.shared:
            ex._launches.unit_share = 2
        return ex

    def dispatch(self, ex, *batch, between=lambda: None, **options):
        options = {"quantize": self.quantize, **options}
        if not self.split:
            return ex.dispatch(*batch, **options)
        got = ex.dispatch_send(*batch, **options)
        between()
        ex.dispatch_recv(got)
        return got

    def combine(self, ex, y, got, *out, **options):
        options = {"quantize": self.quantize, **options}
        if not self.split:
            return ex.combine(y, got, *out, **options)
        result = ex.combine_send(y, got, *out, **options)
        ex.combine_recv(got)
        return result

    def rows(self, *values):
        """What compares equal to rows of 8 like values. FP8 only rounds such a row's scale."""
        wanted = np.repeat(np.array(values, np.float32)[:, None], 8, 1)
        return pytest.approx(wanted, rel=1e-6 * self.quantize, abs=0)

    def spawn(self, main, ranks, **options):
        return st.spawn(main, ranks, proxy=self.mapped, **options)


PLAIN, SPLIT, LOW_LATENCY, MAIL = Mode(), Mode(split=True), Mode(True), Mode(True, split=True)
FP8, FP8_MAIL = Mode(quantize=True), MAIL._replace(quantize=True)
# No rank maps another; and a gateway passes tokens on, given three ranks or more.
APART, NODES = Mode(mapped=1), Mode(mapped=2)
BULK, FP8_BULK = Mode(bulk=True), Mode(split=True, quantize=True, bulk=True)
SHARED = Mode(shared=True)
EVERY_MODE = [PLAIN, SPLIT, LOW_LATENCY, MAIL, FP8, FP8_MAIL, APART, BULK, FP8_BULK, SHARED]


def modes(quick, thorough=()):
    marked = [pytest.param(each, marks=pytest.mark.thorough) for each in thorough]
    return pytest.mark.parametrize("mode", [*quick, *marked], ids=str)


def every_mode(*more, quick=(PLAIN, FP8_MAIL)):
    return modes(quick, [each for each in (*EVERY_MODE, *more) if each not in quick])


def valid(got, field):
    return getattr(got, field).numpy()[: got.count.numpy().item()]


def decoded(got):
    """The received tokens as float32."""
    tokens = valid(got, "tokens").astype(np.float32)
    if got.scales is None:
        return tokens
    return tokens * np.repeat(valid(got, "scales"), 128, 1)[:, : tokens.shape[1]]
