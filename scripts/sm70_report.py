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
from itertools import pairwise
from pathlib import Path

# One SM of a V100.
SCHEDULERS = 4
REGISTERS_PER_SCHEDULER = 16_384
REGISTER_GRAIN = 256  # Of a warp's registers.
SHARED_BYTES = 96 * 1024
SHARED_GRAIN = 256
MOST_WARPS = 64
MOST_BLOCKS = 32
WARP_THREADS = 32

# An mma.m8n8k4 is four HMMA, and multiplies 32 x 4 weights with one tile of tokens.
WEIGHTS_PER_HMMA = 32
# Of the 330 that a scheduler has while 1,024 weights of 4.5 bits arrive at 850 GB/s.
SLOT_BUDGETS = {"linear<AffineEncoding<4>,1>": 200}

TENSOR_CORE_KERNELS = {"linear", "attend_patches", "attention"}
COLD_KERNELS = {"probe", "pack", "copy_rows", "count_tokens", "cutoffs"}

LEGEND = """\
Counted from sm_70 machine code.
  spills  Loads and stores of local memory; "hot" are those in an innermost loop, or in a loop with HMMA.
  shared  Static bytes. What a launch adds is not in the machine code.
  blocks  On one SM of a V100, by registers and static shared memory, at the threads of the kernel's launch bounds.
  slots   Instructions per 1,024 weights in a linear kernel's main loop.
  loads   From global memory, as count x bits.
"""


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    modifiers: list[str]
    conditional: bool
    target: int | None

    @property
    def falls_through(self) -> bool:
        return self.conditional or self.opcode not in {"BRA", "EXIT", "RET"}

    @property
    def spills(self) -> bool:
        return self.opcode in {"LDL", "STL"}

    @property
    def bits(self) -> int:
        sizes = (modifier.lstrip("US") for modifier in self.modifiers)
        return next((int(size) for size in sizes if size.isdigit()), 32)


def parse_instructions(listing: str) -> list[Instruction]:
    instructions = []
    for address, guard, name, operands in re.findall(r"/\*([0-9a-f]{4,})\*/ +(@\S+ )?([\w.]+)(.*?);", listing):
        opcode, *modifiers = name.split(".")
        target = re.search(r"0x[0-9a-f]+", operands) if opcode in {"BRA", "CALL"} else None
        conditional = bool(guard) or "DIV" in modifiers or "CONV" in modifiers or "," in operands
        instructions.append(
            Instruction(int(address, 16), opcode, modifiers, conditional, int(target[0], 16) if target else None)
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

    @property
    def slots_per_1024_weights(self) -> float | None:
        """A linear kernel's last template argument is its tiles of tokens."""
        tiles = re.fullmatch(r"linear<.*,(\d+)>", self.name)
        loop = max(self.hot_loops, key=count_hmma, default=[])
        if tiles is None or count_hmma(loop) == 0:
            return None
        return 1024 * len(loop) * int(tiles[1]) / (count_hmma(loop) * WEIGHTS_PER_HMMA)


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
        name = short_name(symbol).replace("VoltaMma,", "")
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
    for name, budget in SLOT_BUDGETS.items():
        slots = next((kernel.slots_per_1024_weights for kernel in kernels if kernel.name == name), None)
        if slots is None:
            problems.append(f"There is no sm_70 code for the main loop of {name}.")
        elif slots > budget:
            problems.append(f"{name} needs {slots:.0f} issue slots per 1,024 weights, and may have {budget}.")
    return problems


def format_table(kernels: list[Kernel]) -> str:
    rows: list[list[object]] = [
        ["kernel", "registers", "spills", "hot", "shared", "threads", "blocks", "HMMA", "slots", "loads"]
    ]
    for kernel in kernels:
        loads = Counter(instruction.bits for instruction in kernel.code if instruction.opcode in {"LDG", "LD"})
        slots = kernel.slots_per_1024_weights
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
                " ".join(f"{count}x{bits}" for bits, count in sorted(loads.items(), reverse=True)),
            ]
        )
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for name, *numbers, load_widths in rows:
        cells = (f"{number:>{width}}" for number, width in zip(numbers, widths[1:], strict=False))
        lines.append(f"{name:<{widths[0]}} {' '.join(cells)}  {load_widths}")
    return "\n".join(lines)


def disassemble(binary: Path) -> str:
    command = ["cuobjdump", "-arch", "sm_70", "--dump-sass", "--dump-resource-usage", "--dump-elf", str(binary)]
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        sys.exit("cuobjdump is missing. Put the bin folder of the CUDA 12 toolkit on PATH.")
    except subprocess.CalledProcessError:
        sys.exit(f"cuobjdump could not read {binary}. Name a program or library that was built with CUDA.")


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
