#!/usr/bin/env python3
"""Projects the speed of the 27B and the 35B-A3B on V100s, from a build's sm_70 machine code and stated assumptions.

This is arithmetic, not a measurement. It needs cuobjdump and nvdisasm on PATH, and no GPU.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from math import ceil
from pathlib import Path
from typing import NamedTuple

from sm70_report import (
    SCHEDULERS,
    SMS,
    STEP_WEIGHTS,
    WEIGHTS_PER_HMMA,
    Instruction,
    Kernel,
    count_hmma,
    disassemble_some,
    longest_way,
    parse_hot_kernels,
)


class Model(NamedTuple):
    """The sizes of a whole model."""

    name: str
    hidden: int
    mlp: int  # Or the size of each expert.
    gdn_layers: int
    gdn_heads: int
    gdn_columns: int
    attention_layers: int
    query_heads: int
    kv_heads: int
    trunk_weights: float  # Without routers and experts.
    draft_weights: float  # The MTP layer, likewise, and the draft head.
    experts: int = 0
    chosen: int = 0

    @property
    def layers(self) -> int:
        return self.gdn_layers + self.attention_layers

    @property
    def expert_weights(self) -> int:
        return 3 * self.hidden * self.mlp


DENSE = Model("Qwen3.8-27B", 5120, 17_408, 48, 48, 16_480, 16, 24, 4, 24.35e9, 425e6 + 503e6)
MIXTURE = Model("Qwen3.6-35B-A3B", 2048, 512, 30, 32, 12_352, 10, 16, 2, 1.28e9, 36e6 + 201e6, experts=256, chosen=8)

# Both have a Q4_K trunk, a Q6_K head, int8 KV, and 4 drafts from a 4-bit MTP layer and draft head.
VOCABULARY = 248_320
HEAD_DIM = 256
KV_BYTES = 528  # Of one token in one KV head.
TRUNK_BITS = 4.5
HEAD_BITS = 6.5625
DRAFTS = 4
CHUNK = 4096
SHORT_DEPTH = 4096
LONG_DEPTH = 85_000

TILE_ROWS = 8
LARGE_GROUP_ROWS = 64
STACK_ROWS = 16  # A large group is padded to a multiple of this.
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
    "expert_gb_s": Range(700, 560, "The same for experts, whose blocks must first look their weights up"),
    "large_group_share": Range(0.75, 0.6, "Of a prefill's product with experts, the cycles that do not wait"),
    "stream_gb_s": Range(820, 700, "Long reads and copies; the card's measured ceiling is 840 to 880"),
    "launch_us": Range(3, 5, "What a product that is not bound by memory takes to start and end"),
    "cublas_tflops": Range(85, 74, "Published for these shapes"),
    "attention_gemm_tflops": Range(75, 62, "Attention's two products, without the softmax between them"),
    "attention_us": Range(18, 26, "A round's attention at no depth; 17 on an H100"),
    "gdn_us": Range(12, 17, "A round's GDN, for each wave of blocks; 6 on an H200"),
    "gdn_prefill_cycles": Range(
        160, 240, "For each token and layer; a span of 16 has 1,790 instructions, 816 of them HMMA"
    ),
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
# 1CatAI/1Cat-vLLM's, for the mixture on two cards whose link it does not state. It has no drafts.
MIXTURE_PEER = "The best published figures are a plain step of 9.0 ms and a short prefill of 9,660 tok/s."


class Loop(NamedTuple):
    """Counted from a kernel's main loop."""

    cycles: float  # Of one scheduler: for 1,024 weights in a product, and for one warp's span in attention.
    bytes_in_flight: float  # On an SM.


@dataclass(frozen=True)
class Counts:
    """By tiles of rows."""

    product: dict[int, Loop]
    attention: dict[int, Loop]
    experts: dict[int, Loop]


def count_cycles(code: list[Instruction]) -> float:
    """FP16 arithmetic shares the tensor pipe, in which each instruction takes two cycles."""
    return max(len(code), 2 * sum(step.opcode in {"HMMA", "HADD2", "HMUL2", "HFMA2"} for step in code))


def count_step(kernel: Kernel) -> Loop:
    """With an expert kernel's slowest decoder. Each of its warps has a whole step in flight."""
    cycles = count_cycles(longest_way(kernel.main_loop)) * 1024 / STEP_WEIGHTS
    return Loop(cycles, (kernel.warps_per_sm or 0) * STEP_WEIGHTS * TRUNK_BITS / 8)


def count_loop(kernel: Kernel) -> Loop:
    loop = kernel.main_loop
    cycles = count_cycles(loop)
    if kernel.family == "linear":
        cycles *= 1024 * kernel.tiles / (count_hmma(loop) * WEIGHTS_PER_HMMA)
    return Loop(cycles, kernel.bytes_in_flight(loop))


def read_counts(binary: Path) -> Counts:
    wanted = "linear<VoltaMma,AffineEncoding<4>,", "attention<VoltaMma,ScaledPage<Bytes>,"
    kernels = parse_hot_kernels(disassemble_some(binary, (*wanted, "small_groups", "large_groups")))

    def variants(prefix: str) -> dict[int, Loop]:
        loops = {kernel.tiles: count_loop(kernel) for kernel in kernels if kernel.name.startswith(prefix)}
        if not loops:
            sys.exit(f"There is no sm_70 code for {prefix}...>. Name a program or library that was built with CUDA.")
        return loops

    product, attention = (variants(prefix.replace("VoltaMma,", "")) for prefix in wanted)
    steps = {kernel.name: count_step(kernel) for kernel in kernels if kernel.name.endswith("_groups")}
    return Counts(product, attention, {1: steps["small_groups"], LARGE_GROUP_ROWS // TILE_ROWS: steps["large_groups"]})


def variant_for(loops: dict[int, Loop], rows: int) -> Loop:
    return loops[min((tiles for tiles in loops if tiles * TILE_ROWS >= rows), default=max(loops))]


@dataclass(frozen=True)
class Host:
    """Cards on one kind of link, at one end of the assumptions. Times are in seconds, and sizes are one card's."""

    counts: Counts
    assumed: dict[str, float]
    cards: int
    link: str
    model: Model = DENSE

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

    def round_experts(self, rows: int) -> float:
        """One layer's router and experts, if rows choose independently, and the starts of its six short kernels."""
        model, loop = self.model, self.counts.experts[1]
        if model.experts == 0:
            return 0
        used = model.experts * (1 - (1 - model.chosen / model.experts) ** rows)
        weights = (used + ceil(rows / TILE_ROWS)) * model.expert_weights / self.cards
        size = weights * TRUNK_BITS / 8 + 2 * model.experts * model.hidden
        issue = self.issue_time(weights / 1024 * loop.cycles, "product_share")
        return 6 * self.assumed["launch_us"] * 1e-6 + max(issue, self.read_time(size, "expert_gb_s", loop))

    def prefill_experts(self, rows: int) -> float:
        """One layer's, in the two halves of a chunk. An expert's last group is half full on average."""
        model = self.model
        if model.experts == 0:
            return 0
        pairs = rows * (model.chosen + 1)
        padded = pairs + 2 * model.experts * STACK_ROWS / 2
        groups = pairs / LARGE_GROUP_ROWS + 2 * model.experts / 2
        full = self.counts.experts[LARGE_GROUP_ROWS // TILE_ROWS].cycles
        tensor = 2 * LARGE_GROUP_ROWS / TILE_ROWS * 1024 / WEIGHTS_PER_HMMA
        cycles = groups * max(full - tensor, 0) + padded / LARGE_GROUP_ROWS * tensor
        issue = self.issue_time(model.expert_weights / self.cards / 1024 * cycles, "large_group_share")
        return issue + 2 * 4 * pairs * model.hidden / (self.assumed["stream_gb_s"] * 1e9)

    def round_attention(self, streams: int, width: int, depth: int) -> float:
        loop = variant_for(self.counts.attention, width * self.model.query_heads // self.model.kv_heads)
        keys = streams * depth * self.model.kv_heads / self.cards
        issue = self.issue_time(keys / SPAN_KEYS * ATTENTION_WARPS * loop.cycles, "attention_share")
        return self.assumed["attention_us"] * 1e-6 + max(issue, self.read_time(keys * KV_BYTES, "stream_gb_s", loop))

    def round_exchange(self, rows: int) -> float:
        """Each rank sends its FP16 rows to every other."""
        return self.assumed[f"{self.link}_us"] * 1e-6 + self.link_time((self.cards - 1) * rows * self.model.hidden * 2)

    def round(self, streams: int, depth: int, drafts: int = DRAFTS) -> float:
        model = self.model
        width = drafts + 1
        rows = streams * width
        gdn_waves = ceil(streams * model.gdn_heads / self.cards / SMS)
        draw = self.assumed["sampling_us"] * 1e-6 + self.round_exchange(0)
        verify = (
            self.products(model.trunk_weights, TRUNK_BITS, rows, 4 * model.layers)
            + model.layers * self.round_experts(rows)
            + self.products(VOCABULARY * model.hidden, HEAD_BITS, rows, 1)
            + model.attention_layers * self.round_attention(streams, width, depth)
            + model.gdn_layers * gdn_waves * self.assumed["gdn_us"] * 1e-6
            + (2 * model.layers + 1) * self.round_exchange(rows)
            + draw
        )
        draft = (
            self.products(model.draft_weights, TRUNK_BITS, streams, 6)
            + self.round_experts(streams)
            + self.round_attention(streams, 1, depth)
            + 4 * self.round_exchange(streams)
            + draw
        )
        return verify + drafts * draft

    def prefill_attention(self, rows: int, depth: int) -> float:
        """The faster of the fused kernel and the two GEMMs, whose softmax reads and writes each FP16 score."""
        scores = rows * (depth + rows / 2) * self.model.query_heads / self.cards
        tiles = max(self.counts.attention)
        spans = scores / (tiles * TILE_ROWS * SPAN_KEYS)
        fused = self.issue_time(spans * ATTENTION_WARPS * self.counts.attention[tiles].cycles, "attention_share")
        gemms = scores * (
            4 * HEAD_DIM / (self.assumed["attention_gemm_tflops"] * 1e12) + 4 / (self.assumed["stream_gb_s"] * 1e9)
        )
        return min(fused, gemms)

    def chunk(self, rows: int, depth: int) -> float:
        model = self.model
        weights = model.trunk_weights / self.cards
        expansion_bytes = weights * (TRUNK_BITS / 8 + 2)
        swiglu_bytes = 0 if model.experts else 10 * model.mlp / self.cards
        norm_bytes, gdn_bytes = 2 * 20 * model.hidden, 9 * model.gdn_columns / self.cards
        copied = expansion_bytes + rows * (model.layers * (swiglu_bytes + norm_bytes) + model.gdn_layers * gdn_bytes)
        compute = (
            2 * rows * weights / (self.assumed["cublas_tflops"] * 1e12)
            + copied / (self.assumed["stream_gb_s"] * 1e9)
            + model.gdn_layers * rows * self.assumed["gdn_prefill_cycles"] / (self.assumed["clock_mhz"] * 1e6)
            + model.layers * self.prefill_experts(rows)
            + model.attention_layers * self.prefill_attention(rows, depth)
        )
        # A reduce-scatter and an all-gather each send all but a rank's own part.
        sent = (2 * model.layers + 1) * rows * model.hidden * 2 * 2 * (self.cards - 1) / self.cards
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
MIXTURE_MEASURES = {"Plain step at 4,096 tokens, ms": lambda host: 1e3 * host.round(1, SHORT_DEPTH, 0), **MEASURES}


def both_ends(counts: Counts, cards: int, link: str, model: Model = DENSE) -> tuple[Host, Host]:
    best = {name: value.best for name, value in ASSUMPTIONS.items()}
    worst = {name: value.worst for name, value in ASSUMPTIONS.items()}
    return Host(counts, best, cards, link, model), Host(counts, worst, cards, link, model)


def project(counts: Counts, cards: int, link: str, measure: str, model: Model = DENSE) -> list[float]:
    """The lower end of the range, and the upper one."""
    return sorted(MIXTURE_MEASURES[measure](host) for host in both_ends(counts, cards, link, model))


def format_figure(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{round(value, -1):,.0f}"


def format_markdown(heading: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def format_projection(counts: Counts, cards: int, model: Model = DENSE) -> str:
    rows = []
    for index, name in enumerate(MIXTURE_MEASURES if model.experts else MEASURES):
        row = [name]
        for link in LINKS:
            low, high = project(counts, cards, link, name, model)
            peer = None if model.experts else PEER[cards, link][index]
            row.append(f"{format_figure(low)} to {format_figure(high)}" + (f" ({peer:,})" if peer else ""))
        rows.append(row)
    return format_markdown([f"{model.name}, {cards} V100s", *LINKS], rows)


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
        format_projection(counts, 2, MIXTURE),
        MIXTURE_PEER,
        format_assumptions(),
        format_counts(counts),
    ):
        print(f"\n{table}")


if __name__ == "__main__":
    main()
