"""Which files clang-tidy checks again, with a stand-in for it and for the compiler."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "tidy.py"
COMPILER = r"""
from pathlib import Path
source = Path(sys.argv[sys.argv.index("-c") + 1])
inputs = [source, source.with_suffix(".hpp")]
print("a.o:", " \\\n ".join(str(path).replace(" ", "\\ ") for path in inputs))
"""
TIDY = """
if sys.argv[1] != "--version":
    print(sys.argv[-1][-5:], file=open("checked", "a"))
    sys.exit("a finding" if "bad" in open(sys.argv[-1]).read() else 0)
"""


@pytest.fixture
def checkout(tmp_path):
    for name, code in ("c++", COMPILER), ("clang-tidy", TIDY):
        (tmp_path / name).write_text(f"#!{sys.executable}\nimport sys\n{code}")
        (tmp_path / name).chmod(0o755)
    root = tmp_path / "my checkout"
    root.mkdir()
    for name in "a.cpp", "a.hpp", "b.cpp", "b.hpp", ".clang-tidy":
        (root / name).touch()
    return root


def tidy(root, flag="-O1"):
    """Returns what it printed and which files it checked."""
    entries = [
        {"directory": str(root), "file": str(file), "command": shlex.join(["c++", flag, "-o", "a.o", "-c", str(file)])}
        for file in root.glob("*.cpp")
    ]
    (root / "compile_commands.json").write_text(json.dumps(entries))
    (root / "checked").write_text("")
    command = [sys.executable, SCRIPT, "--build", root, "--passed", root.parent / "passed", "a.cpp", "b.cpp"]
    result = subprocess.run(command, cwd=root, env={"PATH": root.parent}, stdout=subprocess.PIPE, text=True)
    assert result.returncode == bool(result.stdout)
    return result.stdout, sorted((root / "checked").read_text().split())


@pytest.mark.parametrize(
    ("edited", "checked"), [("a.cpp", ["a.cpp"]), ("b.hpp", ["b.cpp"]), (".clang-tidy", ["a.cpp", "b.cpp"])]
)
def test_only_what_an_edit_reaches_is_checked_again(checkout, edited, checked):
    assert tidy(checkout) == ("", ["a.cpp", "b.cpp"])
    (checkout / edited).write_text("edited")
    assert tidy(checkout) == ("", checked)


def test_other_flags_count_and_another_folder_does_not(checkout):
    tidy(checkout)
    assert tidy(shutil.copytree(checkout, checkout.with_name("another clone"))) == ("", [])
    assert tidy(checkout, "-O2") == ("", ["a.cpp", "b.cpp"])


def test_a_finding_is_reported_every_time(checkout):
    (checkout / "a.cpp").write_text("bad")
    assert tidy(checkout) == ("a finding\n", ["a.cpp", "b.cpp"])
    assert tidy(checkout) == ("a finding\n", ["a.cpp"])
