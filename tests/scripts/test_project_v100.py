"""The projection for V100s: its arithmetic on made-up counts, and the copy of its ranges that `tandem bench` prints."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from project_v100 import (
    LINKS,
    MEASURES,
    MIXTURE,
    Counts,
    Host,
    Loop,
    both_ends,
    format_projection,
    project,
    read_counts,
)
from server import PROGRAMS

OWNER_PAGE = Path(__file__).parents[2] / "coordinator/bench/owner_page.cpp"
COUNTS = Counts(
    product={1: Loop(110, 30_000), 5: Loop(400, 30_000)},
    attention={1: Loop(1000, 30_000), 4: Loop(2600, 30_000), 6: Loop(3600, 30_000)},
    experts={1: Loop(150, 70_000), 8: Loop(700, 35_000)},
)


def best_host(counts=COUNTS, cards=2, link="NVLink") -> Host:
    return both_ends(counts, cards, link)[0]


def test_a_product_takes_the_longest_of_reading_waiting_and_issuing():
    def milliseconds(loop):
        return 1e3 * best_host(replace(COUNTS, product={1: loop})).products(2 * 1.024e9, 8, rows=1, launches=0)

    assert milliseconds(Loop(100, 30_000)) == pytest.approx(1024 / 750)
    assert milliseconds(Loop(100, 600)) == pytest.approx(1024 / 80)  # 80 SMs get 600 bytes each in 600 ns.
    assert milliseconds(Loop(3200, 30_000)) == pytest.approx(3200e6 / (320 * 1530e3 * 0.9))


@pytest.mark.parametrize("cards", [2, 4])
@pytest.mark.parametrize("measure", MEASURES)
def test_worse_assumptions_and_slower_links_are_slower(cards, measure):
    sign = 1 if measure.endswith("ms") else -1
    times = [[sign * MEASURES[measure](host) for host in both_ends(COUNTS, cards, link)] for link in LINKS]
    assert all(best < worst for best, worst in times)
    assert times[0][0] < times[1][0] < times[2][0]


def test_no_round_beats_the_reading_of_its_weights():
    assert best_host().round(1, 0) > (6.85e9 + 0.52e9) / 900e9


def test_experts_cost_the_bytes_of_those_that_the_rows_choose():
    host = both_ends(COUNTS, 2, "NVLink", MIXTURE)[0]
    half_expert_seconds = 3 * 2048 * 256 * 4.5 / 8 / 700e9
    assert host.round_experts(5) - host.round_experts(1) == pytest.approx((37.6 - 8) * half_expert_seconds, rel=0.01)
    assert host.round(1, 0, drafts=0) > 0.99e9 / 900e9
    assert host.prefill_experts(4096) > 2 * 9 * 4096 * 3 * 2048 * 256 / 125e12
    assert best_host().round_experts(5) == best_host().prefill_experts(4096) == 0


def test_table_has_each_range_beside_the_peer():
    row = next(line for line in format_projection(COUNTS, 2).splitlines() if "Round at 4,096" in line)
    low, high = project(COUNTS, 2, "PCIe", "Round at 4,096 tokens, ms")
    assert row.split(" | ")[2] == f"{low:.1f} to {high:.1f} (18.3)"


def test_owner_page_has_the_ranges_of_this_build(monkeypatch):
    compiler = re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.+)", (PROGRAMS.parent / "CMakeCache.txt").read_text(), re.M)
    if not (PROGRAMS / "tandem-bench-ops").exists():
        pytest.skip("this build has no GPU code")
    assert compiler
    monkeypatch.setenv("PATH", str(Path(compiler[1]).parent), prepend=os.pathsep)
    counts = read_counts(PROGRAMS / "tandem-worker")
    source = OWNER_PAGE.read_text()
    for measure in MEASURES:
        entry = re.search(re.escape(f'"{measure}"') + r".*?(\{\{\{.*?\}\}\})", source, re.DOTALL)
        assert entry, measure
        printed = [float(number) for number in re.findall(r"[\d.]+", entry[1])]
        projected = [end for link in LINKS for end in project(counts, 2, link, measure)]
        assert printed == pytest.approx(projected, rel=0.03), f"Copy {measure} from scripts/project_v100.py"
