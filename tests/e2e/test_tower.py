"""The vision tower's embeddings are those of transformers.

The 27B's tower has two blocks here. With TANDEM_TEST_FULL_SHAPE=1, which wants a GPU, it also runs with all 27.
"""

import os
import subprocess

import pytest
import torch

pytest.importorskip("gguf")
from random_tower import (
    CELL,
    NO_GPU,
    PROGRAM,
    TOWER_OF_27B,
    encode,
    make_tower,
    random_frames,
    reference_embeddings,
    save_mmproj,
)

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")

# As frames, width and height: a single cell, odd counts of cells, a strip longer than the position table, and a video.
ODD = [(1, 32, 32), (1, 224, 160), (1, 32, 27 * 32), (6, 96, 64)]
# The narrow one has the smaller models' head size, and a picture of several runs on two ranks too.
NARROW = {"depth": 3, "hidden_size": 128, "intermediate_size": 200, "num_heads": 2, "out_hidden_size": 256}
TOWERS = {
    "narrow": (NARROW, [(1, 37 * 32, 29 * 32), *ODD]),
    "27b-two-blocks": (TOWER_OF_27B | {"depth": 2}, ODD),
    "27b": (TOWER_OF_27B, [(1, 1920, 1088), *ODD]),
}


class Case:
    def __init__(self, name, folder):
        sizes, shapes = TOWERS[name]
        tower = make_tower(**sizes)
        self.mmproj = folder / "mmproj.gguf"
        save_mmproj(tower, self.mmproj)
        self.media = [random_frames(*shape) for shape in shapes]
        self.cells = max(width * height for _, width, height in shapes) // CELL**2
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        self.expected = reference_embeddings(tower.cuda() if torch.cuda.is_available() else tower, self.media)

    def encode(self, kernels, ranks, media=None, cells=None, budget_mib=0):
        try:
            return encode(self.mmproj, media or self.media, kernels, ranks, cells or self.cells, budget_mib)
        except subprocess.CalledProcessError as error:
            if error.returncode == NO_GPU:
                pytest.skip("There is no usable GPU.")
            raise


@pytest.fixture(scope="module")
def case(request, tmp_path_factory):
    if request.param == "27b" and os.environ.get("TANDEM_TEST_FULL_SHAPE") != "1":
        pytest.skip("Set TANDEM_TEST_FULL_SHAPE=1 to run all of the 27B's tower.")
    return Case(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kernels", ["cpu", "native", "volta"])
@pytest.mark.parametrize("case", TOWERS, indirect=True)
def test_embeddings(case, kernels, ranks):
    if kernels == "cpu" and case.mmproj.stat().st_size > 1 << 29:
        pytest.skip("This tower is too slow on the CPU.")
    first, *others = case.encode(kernels, ranks)
    errors = (first.values.reshape(case.expected.shape) - case.expected).norm(dim=1) / case.expected.norm(dim=1)
    print(f"Relative error of a row: mean {errors.mean():.2e}, worst {errors.max():.2e}")
    assert errors.max() < 2e-3
    assert all(torch.equal(other.values, first.values) for other in others)


@pytest.mark.parametrize("cells", [2040, 4096, 16384])
@pytest.mark.parametrize("case", ["27b"], indirect=True)
def test_a_rank_takes_at_most_1_gib(case, cells):
    [rank] = case.encode("native", 1, media=case.media[:1] * 4, cells=cells)
    print(f"{rank.used_bytes >> 20} MiB for {cells} cells; a screenshot takes {rank.milliseconds} ms")
    assert rank.used_bytes <= 1 << 30


@pytest.mark.parametrize("kernels", ["cpu", "native"])
@pytest.mark.parametrize("case", ["narrow"], indirect=True)
def test_blocks_in_host_memory_change_no_bit(case, kernels):
    [resident], [waiting] = (case.encode(kernels, 1, media=case.media[1:], budget_mib=mib) for mib in (0, 1))
    assert waiting.planned_bytes < resident.planned_bytes
    assert torch.equal(waiting.values, resident.values)


@pytest.mark.parametrize(
    ("ranks", "cells", "message"), [(1, 4, "more than the 4 cells"), (4, 4096, "4 ranks cannot share")]
)
@pytest.mark.parametrize("case", ["narrow"], indirect=True)
def test_refusals(case, ranks, cells, message):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        case.encode("cpu", ranks, cells=cells)
    assert message in failure.value.stderr.decode()
