"""The report on sm_70 machine code, with a stand-in for cuobjdump that prints a made-up listing."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "sm70_report.py"
NAMESPACE = "_ZN6tandem7kernels4cuda12_GLOBAL__N_1"
Q4_K = f"{NAMESPACE}13linear_kernelINS1_8VoltaMmaENS1_14AffineEncodingILi4EEELi1EEEvNS2_7ProductE"
ATTENTION = f"{NAMESPACE}16attention_kernelINS1_8VoltaMmaENS1_8Int8PageELi6EEEvNS0_9AttentionENS2_7ScratchE"
NORM = f"{NAMESPACE}11norm_kernelENS0_4NormEPy"
HMMA = "HMMA.884.F32.F32.STEP0 R4, R8.ROW, R10.COL, R4"
SPILL = "STL [R1+0x4], R2"
LOAD = "LDG.E.NA.128.CONSTANT.SYS R4, [R2]"
WAIT = "HADD2 R0, R4, R1"


def encoded(address, text):
    """A LOAD holds scoreboard 2 until it arrives, and a WAIT waits for that."""
    control = (2 if text == LOAD else 7) << 46 | (4 if text == WAIT else 0) << 52
    return f"        /*{address:04x}*/    {text} ;    /* 0x0 */\n            /* {control:#018x} */\n"


def listing(symbol, code):
    """Instruction i is at address 16 * i."""
    instructions = "".join(encoded(16 * i, text) for i, text in enumerate(code))
    return (
        f" Function {symbol}:\n  REG:133 STACK:0 SHARED:4224 LOCAL:0\n\n"
        f".nv.info.{symbol}\n\tAttribute:\tEIATTR_MAX_THREADS\n\tFormat:\tEIFMT_SVAL\n\tValue:\t0x80 0x1 0x1 \n\n"
        f"\t\tFunction : {symbol}\n{instructions}\n"
    )


def compact(encoding, digits=None):
    name = f"{len(encoding)}{encoding}" + (f"INS1_{len(digits)}{digits}EE" if digits else "")
    return f"{NAMESPACE}13linear_kernelINS1_8VoltaMmaENS1_{name}ELi1EEEvNS2_7ProductE"


COMPACT = [
    *(compact(f"{name}Encoding") for name in ("WideGrid", "NarrowGrid", "ThreeBit", "TwoBit")),
    *(compact("TernaryEncoding", digits) for digits in ("BitPairs", "Trits", "SignBits")),
]


def linear_loop(symbol, slots, hmma_before_wait=64):
    """64 HMMA stand for 2,048 weights."""
    body = [LOAD, *[HMMA] * 64, *["NOP"] * (2 * slots - 67), "@P0 BRA 0x10"]
    body.insert(1 + hmma_before_wait if hmma_before_wait < 64 else 0, WAIT)
    return listing(symbol, ["LDG.E.U16.SYS R0, [R2]", *body, SPILL, "EXIT"])


def q4_k_loop(slots, hmma_before_wait=64, wide_grid_slots=123):
    """With the other kernels that have a budget."""
    others = (linear_loop(symbol, wide_grid_slots if "WideGrid" in symbol else 40) for symbol in COMPACT)
    return linear_loop(Q4_K, slots, hmma_before_wait) + "".join(others)


@pytest.fixture
def report(tmp_path):
    tool = tmp_path / "cuobjdump"
    tool.write_text(f"#!{sys.executable}\nimport sys\nprint(open(sys.argv[-1]).read())\n")
    tool.chmod(0o755)

    def run(*listings):
        binary = tmp_path / "binary"
        binary.write_text("".join(listings))
        return subprocess.run([sys.executable, SCRIPT, binary], env={"PATH": tmp_path}, capture_output=True, text=True)

    return run


def test_counts_a_kernel_and_leaves_out_those_for_later_cards(report):
    result = report(q4_k_loop(200), listing(ATTENTION.replace("8VoltaMma", "9TuringMma"), ["EXIT"]))
    assert result.returncode == 0, result.stderr
    assert "attention" not in result.stdout
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    # Each of an SM's 8 warps has 512 bytes in flight, for all of the loop but its first two instructions.
    assert "linear<AffineEncoding<4>,1> 133 1 0 4224 128 3 64 200 200 4 64 1x128 1x16" in rows
    assert "linear<WideGridEncoding,1> 133 1 0 4224 128 3 64 123 123 4 64 1x128 1x16" in rows


@pytest.mark.parametrize(
    ("dump", "problem"),
    [
        (q4_k_loop(201), "needs 201 issue slots"),
        (q4_k_loop(100, wide_grid_slots=124), "linear<WideGridEncoding,1> needs 124 issue slots"),
        (q4_k_loop(100, hmma_before_wait=63), "waits for a streamed load in the step that issues it, after 63 HMMA"),
        ("", "no sm_70 code"),
        (q4_k_loop(100) + listing(ATTENTION, ["EXIT"]), "attention<Int8Page,6> has no HMMA"),
    ],
    ids=["too many slots", "slower than the memory", "sunk load", "no code", "no HMMA"],
)
def test_fails_and_says_why(report, dump, problem):
    result = report(dump)
    assert result.returncode == 1
    assert problem in result.stderr


@pytest.mark.parametrize(
    ("code", "hot"),
    [
        (["NOP", SPILL, "@P0 BRA 0x10", "EXIT"], True),
        (["NOP", "@P1 BRA 0x40", "@P0 BRA 0x10", "EXIT", SPILL, "BRA 0x20"], True),
        (["NOP", SPILL, HMMA, "NOP", "@P0 BRA 0x30", "@P1 BRA 0x10", "EXIT"], True),
        (["NOP", SPILL, "NOP", "@P0 BRA 0x20", "@P1 BRA 0x10", "EXIT"], False),
        (["BRA.DIV 0x40", "NOP", SPILL, "EXIT", "NOP", "BRA 0x20"], False),
    ],
    ids=["loop", "loop's part after the end", "outer loop with HMMA", "outer loop", "jump back that is no loop"],
)
def test_only_spills_in_hot_loops_fail(report, code, hot):
    result = report(q4_k_loop(100), listing(NORM, code))
    assert result.returncode == hot
    assert ("norm has 1 loads and stores of local memory in a hot loop" in result.stderr) == hot
