"""How the programs behave toward the host that they run on."""

import os
import re
import subprocess

import pytest

from server import PROGRAMS


@pytest.mark.parametrize("command", [["tandem", "--version"], ["tandem-worker", "--list-devices"]])
def test_no_library_is_looked_for_in_the_current_folder(command):
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    run = subprocess.run(
        [PROGRAMS / command[0], *command[1:]], env=environment | {"LD_DEBUG": "libs"}, capture_output=True, text=True
    )
    tried = re.findall(r"trying file=(.*)", run.stderr)
    assert tried
    assert [path for path in tried if not path.startswith("/")] == []
