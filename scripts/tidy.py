#!/usr/bin/env python3
"""Runs clang-tidy on those of the given files that a build compiles, and through them on the headers.

In a unity build, a file is checked together with the rest of its library.

A file that passed is not checked again until it, a header it includes, its flags, the checks or clang-tidy change.
Run it in the checkout's root.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Compilation:
    source: Path
    directory: Path
    command: list[str]

    def members(self) -> set[Path]:
        """The source, or the files that it unites."""
        if self.source.parent.name != "Unity":
            return {self.source}
        names = re.findall(r'^#include "(.+)"', self.source.read_text(), re.MULTILINE)
        return {Path(name).resolve() for name in names}

    def inputs(self) -> list[Path] | None:
        """The source and all that it includes. None if it cannot be preprocessed."""
        output = self.command.index("-o")
        command = [*self.command[:output], *self.command[output + 2 :], "-M"]
        rule = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if rule.returncode != 0:
            return None
        return [self.directory / name for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]]


def read_compilations(build: Path) -> list[Compilation]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return [Compilation(Path(e["file"]), Path(e["directory"]), shlex.split(e["command"])) for e in entries]


def digest_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def tidy_version() -> str:
    return subprocess.check_output(["clang-tidy", "--version"], text=True)


@dataclass(frozen=True)
class Checker:
    build: Path
    passed: Path
    flags: list[str]

    def record(self, compilation: Compilation) -> Path | None:
        """The file that exists if this very check has passed before, in any checkout."""
        inputs = compilation.inputs()
        if inputs is None:
            return None
        inputs.append(Path(".clang-tidy"))
        lines = [tidy_version(), *self.flags, *compilation.command, *(f"{path} {digest_file(path)}" for path in inputs)]
        text = "\n".join(lines).replace(str(Path.cwd()), ".")
        return self.passed / hashlib.sha256(text.encode()).hexdigest()

    def check(self, compilation: Compilation) -> bool:
        record = self.record(compilation)
        if record is not None and record.exists():
            return True
        command = [
            "clang-tidy",
            "-p",
            str(self.build),
            "--config-file=.clang-tidy",
            "--quiet",
            *self.flags,
            str(compilation.source),
        ]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode != 0:
            print(result.stdout, end="", flush=True)
            return False
        # An edit during the check leaves open which version passed.
        if record is not None and record == self.record(compilation):
            record.touch()
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--passed", type=Path, required=True, help="the folder that remembers what has passed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--extra-arg", action="append", default=[], help="a flag to add to each compile command")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    options.passed.mkdir(parents=True, exist_ok=True)
    checker = Checker(options.build, options.passed, [f"--extra-arg={flag}" for flag in options.extra_arg])
    wanted = {file.resolve() for file in options.files}
    compilations = {each.source: each for each in read_compilations(options.build) if each.members() & wanted}
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(checker.check, compilations.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
