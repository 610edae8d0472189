#!/usr/bin/env python3
"""Projects Qwen3.8-27B's speed on two and four V100s, from a build's sm_70 machine code and stated assumptions.

This is arithmetic, not a measurement. It needs cuobjdump and nvdisasm on PATH, and no GPU.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from math import ceil
from pathlib import Path
from typing import NamedTuple

from sm70_report import SCHEDULERS, SMS, WEIGHTS_PER_HMMA, Kernel, count_hmma, disassemble_some, parse_hot_kernels

# The whole model: a Q4_K trunk, a Q6_K head, int8 KV, and 4 drafts from a 4-bit MTP layer and draft head.
HIDDEN = 5120
MLP = 17_408
GDN_LAYERS = 48
GDN_HEADS = 48
GDN_COLUMNS = 16_480
ATTENTION_LAYERS = 16
LAYERS = GDN_LAYERS + ATTENTION_LAYERS
QUERY_HEADS = 24
KV_HEADS = 4
HEAD_DIM = 256
KV_BYTES = 528  # Of one token in one KV head.
TRUNK_WEIGHTS = 24.35e9
HEAD_WEIGHTS = 248_320 * HIDDEN
DRAFT_WEIGHTS = 425e6 + 503e6  # The MTP layer and the draft head.
TRUNK_BITS = 4.5
HEAD_BITS = 6.5625
DRAFTS = 4
CHUNK = 4096
SHORT_DEPTH = 4096
LONG_DEPTH = 85_000

TILE_ROWS = 8
SPAN_KEYS = 256
ATTENTION_WARPS = 8
LINKS = ("NVLink", "PCIe", "host memory")


class Range(NamedTuple):
    best: float
    worst: float
    meaning: str


ASSUMPTIONS = {
    "clock_mhz": Range(1530, 1380, "The boost clocks of the SXM2 and the PCIe card"),
    "product_share": Range(0.9, 0.75, "Of a product's cycles, those in which its busiest pipe works"),
    "attention_share": Range(0.7, 0.5, "The same for fused attention, whose tensor pipe rests during the softmax"),
    "latency_ns": Range(600, 900, "Of memory under load; with the bytes in flight, it limits bandwidth"),
    "product_gb_s": Range(750, 620, "The best published 4-bit kernels, on large and on small matrices, with launches"),
    "stream_gb_s": Range(820, 700, "Long reads and copies; the card's measured ceiling is 840 to 880"),
    "launch_us": Range(3, 5, "What a product that is not bound by memory takes to start and end"),
    "cublas_tflops": Range(85, 74, "Published for these shapes"),
    "attention_gemm_tflops": Range(75, 62, "Attention's two products, without the softmax between them"),
    "attention_us": Range(18, 26, "A round's attention at no depth; 17 on an H100"),
    "gdn_us": Range(12, 17, "A round's GDN, for each wave of blocks; 10 on an H100"),
    "gdn_prefill_cycles": Range(380, 480, "For each token and layer, counted"),
    "sampling_us": Range(60, 110, "For each draw, with its share of the host's time"),
    "unhidden_share": Range(
        0.05, 0.25, "Of a prefill's exchange or compute, whichever is shorter, what is not overlapped"
    ),
    "NVLink_us": Range(8, 10, "A round's exchange and norm, without its bytes' time"),
    "PCIe_us": Range(10, 14, "The same"),
    "host memory_us": Range(16, 26, "The same"),
    "NVLink_gb_s": Range(48, 42, "Two links, one way"),
    "PCIe_gb_s": Range(11, 9.5, "PCIe 3 x16 with peer access, one way"),
    "host memory_gb_s": Range(6, 5, "PCIe 3 x16, down and up again"),
}

# Published by tuxKOH/ninfer-v100xN, in the order of MEASURES. Its rounds are worked out from its tokens a second,
# and its short context is 2,000 to 3,000 tokens.
PEER: dict[tuple[int, str], tuple[float | None, ...]] = {
    (2, "NVLink"): (18.2, 21.1, 43, 2146, 1519),
    (2, "PCIe"): (18.3, 21.2, 48, 1815, 1315),
    (2, "host memory"): (37.5, 35.2, None, 1407, 1123),
    (4, "NVLink"): (13.0, 13.0, 27, 3302, 2732),
    (4, "PCIe"): (None, None, None, None, None),
    (4, "host memory"): (None, 58, None, 457, 456),
}


class Loop(NamedTuple):
    """Counted from a kernel's main loop."""

    cycles: float  # Of one scheduler: for 1,024 weights in a product, and for one warp's span in attention.
    bytes_in_flight: float  # On an SM.


@dataclass(frozen=True)
class Counts:
    """By tiles of rows."""

    product: dict[int, Loop]
    attention: dict[int, Loop]


def count_loop(kernel: Kernel) -> Loop:
    """FP16 arithmetic shares the tensor pipe, in which each instruction takes two cycles."""
    loop = kernel.main_loop
    cycles: float = max(len(loop), 2 * sum(step.opcode in {"HMMA", "HADD2", "HMUL2", "HFMA2"} for step in loop))
    if kernel.family == "linear":
        cycles *= 1024 * kernel.tiles / (count_hmma(loop) * WEIGHTS_PER_HMMA)
    return Loop(cycles, kernel.bytes_in_flight(loop))


def read_counts(binary: Path) -> Counts:
    wanted = "linear<VoltaMma,AffineEncoding<4>,", "attention<VoltaMma,ScaledPage<Bytes>,"
    kernels = parse_hot_kernels(disassemble_some(binary, wanted))

    def variants(prefix: str) -> dict[int, Loop]:
        loops = {kernel.tiles: count_loop(kernel) for kernel in kernels if kernel.name.startswith(prefix)}
        if not loops:
            sys.exit(f"There is no sm_70 code for {prefix}...>. Name a program or library that was built with CUDA.")
        return loops

    return Counts(*(variants(prefix.replace("VoltaMma,", "")) for prefix in wanted))


def variant_for(loops: dict[int, Loop], rows: int) -> Loop:
    return loops[min((tiles for tiles in loops if tiles * TILE_ROWS >= rows), default=max(loops))]


@dataclass(frozen=True)
class Host:
    """Cards on one kind of link, at one end of the assumptions. Times are in seconds, and sizes are one card's."""

    counts: Counts
    assumed: dict[str, float]
    cards: int
    link: str

    def issue_time(self, cycles: float, share: str) -> float:
        """For cycles that are spread over all schedulers."""
        return cycles / (SMS * SCHEDULERS * self.assumed["clock_mhz"] * 1e6 * self.assumed[share])

    def read_time(self, size: float, rate: str, loop: Loop) -> float:
        in_flight_gb_s = SMS * loop.bytes_in_flight / self.assumed["latency_ns"]
        return size / (min(self.assumed[rate], in_flight_gb_s) * 1e9)

    def link_time(self, size: float) -> float:
        return size / (self.assumed[f"{self.link}_gb_s"] * 1e9)

    def products(self, weights: float, bits: float, rows: int, launches: int) -> float:
        loop = variant_for(self.counts.product, rows)
        weights /= self.cards
        issue = (
            self.issue_time(weights / 1024 * loop.cycles, "product_share") + launches * self.assumed["launch_us"] * 1e-6
        )
        return max(issue, self.read_time(weights * bits / 8, "product_gb_s", loop))

    def round_attention(self, streams: int, width: int, depth: int) -> float:
        loop = variant_for(self.counts.attention, width * QUERY_HEADS // KV_HEADS)
        keys = streams * depth * KV_HEADS / self.cards
        issue = self.issue_time(keys / SPAN_KEYS * ATTENTION_WARPS * loop.cycles, "attention_share")
        return self.assumed["attention_us"] * 1e-6 + max(issue, self.read_time(keys * KV_BYTES, "stream_gb_s", loop))

    def round_exchange(self, rows: int) -> float:
        """Each rank sends its FP16 rows to every other."""
        return self.assumed[f"{self.link}_us"] * 1e-6 + self.link_time((self.cards - 1) * rows * HIDDEN * 2)

    def round(self, streams: int, depth: int) -> float:
        width = DRAFTS + 1
        rows = streams * width
        gdn_waves = ceil(streams * GDN_HEADS / self.cards / SMS)
        draw = self.assumed["sampling_us"] * 1e-6 + self.round_exchange(0)
        verify = (
            self.products(TRUNK_WEIGHTS, TRUNK_BITS, rows, 4 * LAYERS)
            + self.products(HEAD_WEIGHTS, HEAD_BITS, rows, 1)
            + ATTENTION_LAYERS * self.round_attention(streams, width, depth)
            + GDN_LAYERS * gdn_waves * self.assumed["gdn_us"] * 1e-6
            + (2 * LAYERS + 1) * self.round_exchange(rows)
            + draw
        )
        draft = (
            self.products(DRAFT_WEIGHTS, TRUNK_BITS, streams, 6)
            + self.round_attention(streams, 1, depth)
            + 4 * self.round_exchange(streams)
            + draw
        )
        return verify + DRAFTS * draft

    def prefill_attention(self, rows: int, depth: int) -> float:
        """The faster of the fused kernel and the two GEMMs, whose softmax reads and writes each FP16 score."""
        scores = rows * (depth + rows / 2) * QUERY_HEADS / self.cards
        tiles = max(self.counts.attention)
        spans = scores / (tiles * TILE_ROWS * SPAN_KEYS)
        fused = self.issue_time(spans * ATTENTION_WARPS * self.counts.attention[tiles].cycles, "attention_share")
        gemms = scores * (
            4 * HEAD_DIM / (self.assumed["attention_gemm_tflops"] * 1e12) + 4 / (self.assumed["stream_gb_s"] * 1e9)
        )
        return min(fused, gemms)

    def chunk(self, rows: int, depth: int) -> float:
        weights = TRUNK_WEIGHTS / self.cards
        expansion_bytes = weights * (TRUNK_BITS / 8 + 2)
        swiglu_bytes, norm_bytes, gdn_bytes = 10 * MLP / self.cards, 2 * 20 * HIDDEN, 9 * GDN_COLUMNS / self.cards
        copied = expansion_bytes + rows * (LAYERS * (swiglu_bytes + norm_bytes) + GDN_LAYERS * gdn_bytes)
        compute = (
            2 * rows * weights / (self.assumed["cublas_tflops"] * 1e12)
            + copied / (self.assumed["stream_gb_s"] * 1e9)
            + GDN_LAYERS * rows * self.assumed["gdn_prefill_cycles"] / (self.assumed["clock_mhz"] * 1e6)
            + ATTENTION_LAYERS * self.prefill_attention(rows, depth)
        )
        # A reduce-scatter and an all-gather each send all but a rank's own part.
        sent = (2 * LAYERS + 1) * rows * HIDDEN * 2 * 2 * (self.cards - 1) / self.cards
        shorter, longer = sorted((compute, self.link_time(sent)))
        return longer + self.assumed["unhidden_share"] * shorter

    def prefill_rate(self, tokens: int) -> float:
        return tokens / sum(self.chunk(min(CHUNK, tokens - depth), depth) for depth in range(0, tokens, CHUNK))


MEASURES: dict[str, Callable[[Host], float]] = {
    "Round at 4,096 tokens, ms": lambda host: 1e3 * host.round(1, SHORT_DEPTH),
    "Round at 85,000 tokens, ms": lambda host: 1e3 * host.round(1, LONG_DEPTH),
    "Round of 8 streams at 4,096 tokens, ms": lambda host: 1e3 * host.round(8, SHORT_DEPTH),
    "Prefill of 4,096 tokens, tok/s": lambda host: host.prefill_rate(CHUNK),
    "Prefill of 85,000 tokens, tok/s": lambda host: host.prefill_rate(LONG_DEPTH),
}


def both_ends(counts: Counts, cards: int, link: str) -> tuple[Host, Host]:
    best = {name: value.best for name, value in ASSUMPTIONS.items()}
    worst = {name: value.worst for name, value in ASSUMPTIONS.items()}
    return Host(counts, best, cards, link), Host(counts, worst, cards, link)


def project(counts: Counts, cards: int, link: str, measure: str) -> list[float]:
    """The lower end of the range, and the upper one."""
    return sorted(MEASURES[measure](host) for host in both_ends(counts, cards, link))


def format_figure(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{round(value, -1):,.0f}"


def format_markdown(heading: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def format_projection(counts: Counts, cards: int) -> str:
    rows = []
    for index, name in enumerate(MEASURES):
        row = [name]
        for link in LINKS:
            low, high = project(counts, cards, link, name)
            peer = PEER[cards, link][index]
            row.append(f"{format_figure(low)} to {format_figure(high)}" + (f" ({peer:,})" if peer else ""))
        rows.append(row)
    return format_markdown([f"{cards} V100s", *LINKS], rows)


def format_assumptions() -> str:
    rows = [[name, f"{best:g}", f"{worst:g}", meaning] for name, (best, worst, meaning) in ASSUMPTIONS.items()]
    return format_markdown(["Assumed", "Best", "Worst", "Meaning"], rows)


def format_counts(counts: Counts) -> str:
    rows = [
        [field.name, str(tiles * TILE_ROWS), f"{loop.cycles:,.0f}", f"{loop.bytes_in_flight / 1024:.0f}"]
        for field in fields(counts)
        for tiles, loop in sorted(getattr(counts, field.name).items())
    ]
    return format_markdown(["Counted", "Rows", "Cycles for 1,024 weights or a warp's span", "KiB in flight"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="tandem-worker, or the library of the CUDA kernels")
    counts = read_counts(parser.parse_args().binary)
    print("Projected, not measured. In brackets is the best published figure for such a host.")
    for table in (
        format_projection(counts, 2),
        format_projection(counts, 4),
        format_assumptions(),
        format_counts(counts),
    ):
        print(f"\n{table}")


if __name__ == "__main__":
    main()
