#!/usr/bin/env python3
"""Counts what each hot kernel's sm_70 machine code costs on a V100, and fails if it is over budget.

It needs cuobjdump and nvdisasm on PATH, and no GPU.
"""

import argparse
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

# A V100, and one of its SMs.
SMS = 80
SCHEDULERS = 4
REGISTERS_PER_SCHEDULER = 16_384
REGISTER_GRAIN = 256  # Of a warp's registers.
SHARED_BYTES = 96 * 1024
SHARED_GRAIN = 256
MOST_WARPS = 64
MOST_BLOCKS = 32
WARP_THREADS = 32
INSTRUCTION_BYTES = 16

# An mma.m8n8k4 is four HMMA, and multiplies 32 x 4 weights with one tile of tokens.
WEIGHTS_PER_HMMA = 32
# The issue slots that a scheduler has while 1,024 weights of 4.5 bits arrive at 850 GB/s.
MEMORY_SLOTS = 330
# The bits a weight of the smallest type in each compact encoding. Its decoder must keep up with the memory.
COMPACT_BITS = {
    "NarrowGridEncoding": 3.1875,
    "WideGridEncoding": 1.6875,
    "ThreeBitEncoding": 3.5625,
    "TwoBitEncoding": 2.625,
    "TernaryEncoding<BitPairs>": 2.125,
    "TernaryEncoding<Trits>": 1.75,
    "TernaryEncoding<SignBits>": 1.125,
}
SLOT_BUDGETS = {"linear<AffineEncoding<4>,1>": 200} | {
    f"linear<{name},1>": int(MEMORY_SLOTS * bits / 4.5) for name, bits in COMPACT_BITS.items()
}

# The experts' kernels have every decoder in their main loop, which takes a step of 32 x 256 weights through one.
EXPERT_KERNELS = {"small_groups", "large_groups"}
STEP_WEIGHTS = 8192
TENSOR_CORE_KERNELS = {"linear", "attend_patches", "attend_to_span", "attention", "recurrence"} | EXPERT_KERNELS
# The warps of a launch on one of two V100s, for the 27B. The other kernels have enough blocks to fill every SM.
GRID_WARPS = {"linear": 8 * SMS, "attention": 8 * SMS, "gdn_round": 16 * 48, "recurrence": 4 * 24}
# These kernels' streamed loads must be issued half a slab's product ahead, which is this many HMMA for each tile.
RUN_AHEAD_KERNELS = {"linear", "attention"}
LEAST_LEAD_HMMA = 64
COLD_KERNELS = {"probe", "pack", "copy_rows", "strided_copy", "count_tokens", "cutoffs"}

LEGEND = """\
Counted from sm_70 machine code.
  spills  Loads and stores of local memory; "hot" are those in an innermost loop, or in a loop with HMMA.
  shared  Static bytes. What a launch adds is not in the machine code.
  blocks  On one SM of a V100, by registers and static shared memory, at the threads of the kernel's launch bounds.
  slots   Instructions per 1,024 weights in a linear kernel's main loop. For experts, with the slowest decoder.
  budget  The slots that it may take. For a compact encoding, those that pass while its smallest type's bytes arrive.
  flight  KiB of global loads in flight on one of 80 SMs, averaged over the instructions of each hot loop that loads.
          The memory needs about 6 to stay busy.
  lead    The fewest HMMA between a streamed load of the main loop and the wait for it.
  loads   From global memory, as count x bits.
"""


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    modifiers: list[str]
    conditional: bool
    target: int | None
    sets: int  # The scoreboards that are held until its result arrives, as a mask,
    awaits: int  # and those that it waits for.

    @property
    def falls_through(self) -> bool:
        return self.conditional or self.opcode not in {"BRA", "EXIT", "RET"}

    @property
    def spills(self) -> bool:
        return self.opcode in {"LDL", "STL"}

    @property
    def loads(self) -> bool:
        return self.opcode in {"LDG", "LD"}

    @property
    def streams(self) -> bool:
        """Weights, keys and values are loaded without allocating in L1."""
        return self.loads and "NA" in self.modifiers

    @property
    def bits(self) -> int:
        sizes = (modifier.lstrip("US") for modifier in self.modifiers)
        return next((int(size) for size in sizes if size.isdigit()), 32)


def parse_instructions(listing: str) -> list[Instruction]:
    instructions = []
    pattern = r"/\*([0-9a-f]{4,})\*/ +(@\S+ )?([\w.]+)(.*?);\s+/\* \w+ \*/\s+/\* (\w+) \*/"
    for address, guard, name, operands, high_word in re.findall(pattern, listing):
        opcode, *modifiers = name.split(".")
        target = re.search(r"0x[0-9a-f]+", operands) if opcode in {"BRA", "CALL"} else None
        conditional = bool(guard) or "DIV" in modifiers or "CONV" in modifiers or "," in operands
        # Bits 110 to 112 of an instruction name the scoreboard of its result, 7 for none, and 116 to 121 its waits.
        sets, awaits = 1 << (int(high_word, 16) >> 46 & 7) & 63, int(high_word, 16) >> 52 & 63
        instructions.append(
            Instruction(
                int(address, 16), opcode, modifiers, conditional, int(target[0], 16) if target else None, sets, awaits
            )
        )
    return instructions


def count_hmma(code: list[Instruction]) -> int:
    return sum(instruction.opcode == "HMMA" for instruction in code)


def split_blocks(code: list[Instruction]) -> dict[int, list[Instruction]]:
    """The runs of instructions that no branch enters or leaves midway, by their first address."""
    targets = {instruction.target for instruction in code}
    blocks: list[list[Instruction]] = []
    ended = True
    for instruction in code:
        if ended or instruction.address in targets:
            blocks.append([])
        blocks[-1].append(instruction)
        ended = instruction.target is not None or not instruction.falls_through
    return {block[0].address: block for block in blocks}


def find_predecessors(blocks: dict[int, list[Instruction]]) -> dict[int, set[int]]:
    """For each block that can be reached."""
    starts = list(blocks)
    following = dict(pairwise(starts))
    predecessors: dict[int, set[int]] = {starts[0]: set()}
    pending = [starts[0]]
    while pending:
        start = pending.pop()
        last = blocks[start][-1]
        for successor in last.target, following.get(start) if last.falls_through else None:
            if successor is None or successor not in blocks:
                continue
            if successor not in predecessors:
                pending.append(successor)
            predecessors.setdefault(successor, set()).add(start)
    return predecessors


def blocks_between(head: int, tail: int, predecessors: dict[int, set[int]]) -> set[int]:
    """Those that lead to `tail` without passing `head`."""
    found: set[int] = set()
    pending = [tail]
    while pending:
        start = pending.pop()
        if start != head and start not in found:
            found.add(start)
            pending += predecessors[start]
    return found


def find_hot_loops(code: list[Instruction]) -> list[list[Instruction]]:
    """The innermost loops, and all that have HMMA.

    A jump backwards is no proof of a loop, since the compiler puts rare paths after the kernel's end. An edge closes a
    loop only if every way from the kernel's entry to it passes through its target.
    """
    blocks = split_blocks(code)
    predecessors = find_predecessors(blocks)
    loops: dict[int, set[int]] = defaultdict(set)
    for head, tails in predecessors.items():
        for tail in tails:
            body = blocks_between(head, tail, predecessors)
            if code[0].address not in body:
                loops[head] |= body | {head}
    hot = []
    for body in loops.values():
        instructions = [instruction for start in sorted(body) for instruction in blocks[start]]
        if len(body & loops.keys()) == 1 or count_hmma(instructions) > 0:
            hot.append(instructions)
    return hot


class Lead(NamedTuple):
    """What a warp issues between a load and its first wait for it."""

    hmma: int
    instructions: int


def find_leads(loop: list[Instruction]) -> list[tuple[Instruction, Lead]]:
    """For each load of a loop, along the longest way round it, since the short ways are the rare ones.

    A wait names a scoreboard and not a register, so it may come well before the load's own result is used.
    """
    blocks = split_blocks(loop)

    known: dict[tuple[int, int], Lead] = {}

    def lead_of_block(start: int, scoreboard: int) -> Lead:
        if (start, scoreboard) not in known:
            known[start, scoreboard] = Lead(0, 0)  # A way that comes back here without a wait ends here.
            known[start, scoreboard] = lead_from(start, 0, scoreboard)
        return known[start, scoreboard]

    def lead_from(start: int, index: int, scoreboard: int) -> Lead:
        block = blocks[start][index:]
        passed = list(takewhile(lambda instruction: not instruction.awaits & scoreboard, block))
        rest = Lead(0, 0)
        if len(passed) == len(block):
            last = blocks[start][-1]
            ways = {last.target, last.address + INSTRUCTION_BYTES if last.falls_through else None}
            rest = max(
                (lead_of_block(way, scoreboard) for way in ways if way is not None and way in blocks), default=rest
            )
        return Lead(count_hmma(passed) + rest.hmma, len(passed) + rest.instructions)

    return [
        (instruction, lead_from(start, index + 1, instruction.sets))
        for start, block in blocks.items()
        for index, instruction in enumerate(block)
        if instruction.loads
    ]


def longest_way(loop: list[Instruction]) -> list[Instruction]:
    """Once round a loop whose branches exclude each other."""
    blocks = split_blocks(loop)
    known: dict[int, list[Instruction]] = {}

    def way_from(start: int) -> list[Instruction]:
        if start not in known:
            known[start] = []  # A way that comes back here ends here.
            last = blocks[start][-1]
            ways = {last.target, last.address + INSTRUCTION_BYTES if last.falls_through else None}
            onward = (way_from(way) for way in ways if way is not None and way in blocks)
            known[start] = blocks[start] + max(onward, key=len, default=[])
        return known[start]

    return way_from(loop[0].address)


def short_name(symbol: str) -> str:
    """Demangles as much as tells kernels apart, such as "linear<VoltaMma,AffineEncoding<4>,1>"."""
    token_pattern = re.compile(r"L[a-z](?P<number>\d+)E|S[0-9A-Z]*_|(?P<length>\d+)|.")
    name = ""
    closers: list[str] = []
    position = 0
    while token := token_pattern.match(symbol, position):
        position = token.end() + int(token["length"] or 0)
        word = token["number"] or symbol[token.end() : position]
        if not name:
            name = word.removesuffix("_kernel") if word.endswith("_kernel") else ""
        elif token[0] == "I":
            name += "<"
            closers.append(">")
        elif not closers:
            break
        elif token[0] == "N":
            closers.append("")
        elif token[0] == "E":
            name += closers.pop()
        elif word:
            name += word if name.endswith("<") else f",{word}"
    return name or symbol


@dataclass
class Kernel:
    name: str
    registers: int
    shared_bytes: int
    threads: int | None
    code: list[Instruction]

    @property
    def family(self) -> str:
        return self.name.partition("<")[0]

    @cached_property
    def hot_loops(self) -> list[list[Instruction]]:
        return find_hot_loops(self.code)

    @property
    def hot_spills(self) -> int:
        return len({instruction.address for loop in self.hot_loops for instruction in loop if instruction.spills})

    @property
    def blocks_per_sm(self) -> int | None:
        if self.threads is None:
            return None
        warp_registers = ceil_div(self.registers * WARP_THREADS, REGISTER_GRAIN) * REGISTER_GRAIN
        warps = min(MOST_WARPS, REGISTERS_PER_SCHEDULER // warp_registers * SCHEDULERS)
        shared_bytes = max(1, ceil_div(self.shared_bytes, SHARED_GRAIN)) * SHARED_GRAIN
        return min(MOST_BLOCKS, warps // ceil_div(self.threads, WARP_THREADS), SHARED_BYTES // shared_bytes)

    @cached_property
    def main_loop(self) -> list[Instruction]:
        """The shortest of the loops with the most HMMA."""
        return max(self.hot_loops, key=lambda loop: (count_hmma(loop), -len(loop)), default=[])

    @property
    def tiles(self) -> int:
        """The last template argument of a linear or attention kernel is its tiles of 8 rows."""
        return int(self.name.rstrip(">").rpartition(",")[2])

    @property
    def slots_per_1024_weights(self) -> float | None:
        if self.family in EXPERT_KERNELS and count_hmma(self.main_loop) > 0:
            return 1024 * len(longest_way(self.main_loop)) / STEP_WEIGHTS
        if self.family != "linear" or count_hmma(self.main_loop) == 0:
            return None
        return 1024 * len(self.main_loop) * self.tiles / (count_hmma(self.main_loop) * WEIGHTS_PER_HMMA)

    @property
    def warps_per_sm(self) -> float | None:
        if self.threads is None or self.blocks_per_sm is None:
            return None
        resident = self.blocks_per_sm * ceil_div(self.threads, WARP_THREADS)
        return min(resident, GRID_WARPS.get(self.family, resident * SMS) / SMS)

    def bytes_in_flight(self, loop: list[Instruction]) -> float:
        """On an SM, averaged over the loop's instructions."""
        lane_bytes = sum(load.bits / 8 * lead.instructions for load, lead in find_leads(loop)) / len(loop)
        return lane_bytes * WARP_THREADS * (self.warps_per_sm or 0)

    @cached_property
    def least_lead(self) -> int | None:
        return min((lead.hmma for load, lead in find_leads(self.main_loop) if load.streams), default=None)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def parse_launch_bounds(dump: str) -> dict[str, int]:
    bounds = {}
    for symbol, attributes in re.findall(r"^\.nv\.info\.(\w+)\n((?:\t.*\n)+)", dump, re.MULTILINE):
        if match := re.search(r"EIATTR_MAX_THREADS\s+Format:\s+\w+\s+Value:\s+(\w+) (\w+) (\w+)", attributes):
            x, y, z = (int(size, 16) for size in match.groups())
            bounds[symbol] = x * y * z
    return bounds


def parse_hot_kernels(dump: str) -> list[Kernel]:
    """Leaves out the instantiations for later cards, which are empty on sm_70."""
    usage = {
        symbol: (int(registers), int(shared))
        for symbol, registers, shared in re.findall(r"Function (\w+):\s+REG:(\d+) .*?SHARED:(\d+)", dump)
    }
    bounds = parse_launch_bounds(dump)
    kernels = []
    for section in dump.split("Function : ")[1:]:
        symbol, _, listing = section.partition("\n")
        name = short_name(symbol).replace("VoltaMma,", "").replace("<VoltaMma>", "")
        if "TuringMma" not in name and name.partition("<")[0] not in COLD_KERNELS:
            kernels.append(Kernel(name, *usage[symbol], bounds.get(symbol), parse_instructions(listing)))
    return sorted(kernels, key=lambda kernel: kernel.name)


def find_problems(kernels: list[Kernel]) -> list[str]:
    problems = []
    for kernel in kernels:
        if kernel.hot_spills > 0:
            problems.append(f"{kernel.name} has {kernel.hot_spills} loads and stores of local memory in a hot loop.")
        if kernel.family in TENSOR_CORE_KERNELS and count_hmma(kernel.code) == 0:
            problems.append(f"{kernel.name} has no HMMA, so it does not use the tensor cores.")
        if kernel.family in RUN_AHEAD_KERNELS and (kernel.least_lead or 0) < LEAST_LEAD_HMMA * kernel.tiles:
            problems.append(
                f"{kernel.name} waits for a streamed load in the step that issues it, after "
                f"{kernel.least_lead or 0} HMMA. It should run {LEAST_LEAD_HMMA * kernel.tiles} or more ahead."
            )
    for name, budget in SLOT_BUDGETS.items():
        slots = next((kernel.slots_per_1024_weights for kernel in kernels if kernel.name == name), None)
        if slots is None:
            problems.append(f"There is no sm_70 code for the main loop of {name}.")
        elif slots > budget:
            problems.append(f"{name} needs {slots:.0f} issue slots per 1,024 weights, and may have {budget}.")
    return problems


def format_flights(flights: list[float]) -> str:
    """Each distinct figure once, since unrolling repeats loops."""
    return "/".join(str(kib) for kib in sorted({round(flight / 1024) for flight in flights})) or "-"


def format_table(kernels: list[Kernel]) -> str:
    rows: list[list[object]] = [
        [
            "kernel",
            "registers",
            "spills",
            "hot",
            "shared",
            "threads",
            "blocks",
            "HMMA",
            "slots",
            "budget",
            "flight",
            "lead",
            "loads",
        ]
    ]
    for kernel in kernels:
        loads = Counter(instruction.bits for instruction in kernel.code if instruction.loads)
        slots = kernel.slots_per_1024_weights
        loops = [kernel.main_loop] if count_hmma(kernel.main_loop) else kernel.hot_loops
        flights = [kernel.bytes_in_flight(loop) for loop in loops if any(step.loads for step in loop)]
        rows.append(
            [
                kernel.name,
                kernel.registers,
                sum(instruction.spills for instruction in kernel.code),
                kernel.hot_spills,
                kernel.shared_bytes,
                kernel.threads or "-",
                kernel.blocks_per_sm or "-",
                count_hmma(kernel.code),
                "-" if slots is None else round(slots),
                SLOT_BUDGETS.get(kernel.name, "-"),
                format_flights(flights) if kernel.warps_per_sm else "-",
                "-" if kernel.least_lead is None else kernel.least_lead,
                " ".join(f"{count}x{bits}" for bits, count in sorted(loads.items(), reverse=True)),
            ]
        )
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for name, *numbers, load_widths in rows:
        cells = (f"{number:>{width}}" for number, width in zip(numbers, widths[1:], strict=False))
        lines.append(f"{name:<{widths[0]}} {' '.join(cells)}  {load_widths}")
    return "\n".join(lines)


def cuobjdump(binary: Path, *flags: str) -> str:
    command = ["cuobjdump", "-arch", "sm_70", *flags, str(binary)]
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except FileNotFoundError:
        sys.exit("cuobjdump is missing. Put the bin folder of the CUDA 12 toolkit on PATH.")
    except subprocess.CalledProcessError as error:
        sys.exit(
            f"{error.stderr}cuobjdump could not read {binary}. Name a program or library that was built with CUDA."
        )


def disassemble(binary: Path) -> str:
    return cuobjdump(binary, "--dump-sass", "--dump-resource-usage", "--dump-elf")


def disassemble_some(binary: Path, prefixes: tuple[str, ...]) -> str:
    """Much quicker, for the kernels whose short names start so."""
    usage = cuobjdump(binary, "--dump-resource-usage", "--dump-elf")
    symbols = [symbol for symbol in re.findall(r"Function (\w+):", usage) if short_name(symbol).startswith(prefixes)]
    return usage + (cuobjdump(binary, "--dump-sass", "--function", ",".join(symbols)) if symbols else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="tandem-worker, or the library of the CUDA kernels")
    kernels = parse_hot_kernels(disassemble(parser.parse_args().binary))
    print(LEGEND, format_table(kernels), sep="\n", flush=True)
    problems = find_problems(kernels)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
