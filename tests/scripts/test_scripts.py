"""The launch script and the CMake checks, tried on a stand-in project that builds in a second."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(stand_in CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_executable(tandem coordinator/main.cpp)
add_executable(tandem-worker coordinator/main.cpp)
add_executable(unwanted coordinator/main.cpp)
"""
PRINT_ARGUMENTS = """
#include <cstdio>
int main(int count, char** words) { for (int i = 1; i < count; ++i) std::puts(words[i]); }
"""


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "my checkout"
    shutil.copytree(SCRIPTS, root / "scripts")
    for folder in "common", "proto", "kernels", "worker", "coordinator":
        (root / folder).mkdir()
    (root / "CMakeLists.txt").write_text(PROJECT)
    (root / "coordinator/main.cpp").write_text(PRINT_ARGUMENTS)
    return root


def start(checkout, *command):
    environment = os.environ | {"TANDEM_BUILD_DIR": str(checkout / "build")}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=environment, stdout=pipe, stderr=pipe, text=True)


def launch(checkout, *arguments):
    return start(checkout, "scripts/launch-tp2.sh", *arguments)


def cmake_error(checkout, *arguments):
    script = 'source scripts/lib/build.sh; use_build_tools; cmake "$@"'
    process = start(checkout, "bash", "-ec", script, "bash", *arguments)
    error = process.communicate()[1]
    assert process.returncode == 1
    return " ".join(error.split())


def test_concurrent_launches_build_once_and_later_ones_not_at_all(checkout):
    launches = [launch(checkout, "my model", "--port", "1") for _ in range(3)]
    outputs, logs = zip(*(process.communicate() for process in launches), strict=True)
    assert outputs == ("serve\n--tp\n2\nmy model\n--port\n1\n",) * 3, logs
    assert "".join(logs).count("Linking") == 2
    assert not (checkout / "build/bin/unwanted").exists()
    assert launch(checkout).communicate() == ("serve\n--tp\n2\n", "")


def test_a_change_is_built_and_a_failed_build_starts_nothing(checkout):
    source = checkout / "coordinator/main.cpp"
    assert launch(checkout).communicate()[0].startswith("serve")
    source.write_text("not C++")
    broken = launch(checkout)
    assert broken.communicate()[0] == ""
    assert broken.returncode == 1
    source.write_text(PRINT_ARGUMENTS.replace("i = 1", "i = 3"))
    assert launch(checkout).communicate()[0] == "2\n"


def test_cuda_13_is_refused(checkout):
    nvcc = checkout / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 13.0, V13.0.88'\n")
    nvcc.chmod(0o755)
    error = cmake_error(checkout, f"-DCMAKE_CUDA_COMPILER={nvcc}", "-P", "scripts/cmake/Cuda.cmake")
    assert "Volta (V100) needs CUDA 12.x" in error


def test_includes_across_layers_are_refused(checkout):
    sources = {
        "worker/device/cuda/allowed.cpp": '#include "kernels/cuda/a.hpp"\n#include <cuda_runtime.h>\n',
        "common/upward.hpp": '#include "proto/a.hpp"\n',
        "worker/model/gpu.cpp": "#include <cuda_runtime.h>\n",
        "coordinator/engine/schedule/io.cpp": '#include "coordinator/cluster/cluster.hpp"\n',
    }
    for name, text in sources.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    error = cmake_error(checkout, f"-Droot={checkout}", "-P", "scripts/cmake/CheckLayers.cmake")
    assert all(name in error for name in list(sources)[1:])
    assert "allowed.cpp" not in error


@pytest.mark.parametrize(("strict", "code"), [("", 0), ("1", 1)])
def test_strict_tests_fail_for_a_skipped_program(checkout, strict, code):
    (checkout / "build").mkdir()
    (checkout / "build/CTestTestfile.cmake").write_text(
        'add_test(good true)\nadd_test(lazy sh -c "exit 77")\nset_tests_properties(lazy PROPERTIES SKIP_RETURN_CODE 77)'
    )
    script = "source scripts/lib/build.sh; run_ctest"
    process = start(checkout, "env", f"TANDEM_STRICT_TESTS={strict}", "bash", "-ec", script)
    assert ("does not allow lazy" in process.communicate()[1], process.returncode) == (bool(strict), code)


@pytest.mark.parametrize(("strict", "summary"), [("", "3 skipped"), ("1", "1 failed, 1 skipped, 1 error")])
def test_strict_tests_fail_for_what_is_not_installed(tmp_path, strict, summary):
    (tmp_path / "test_import.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "test_skips.py").write_text(
        "import pytest\ndef test_a(): pytest.skip('x is not built')\ndef test_b(): pytest.skip('There is no GPU.')"
    )
    settings = {"TANDEM_STRICT_TESTS": strict, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    flags = "-c", SCRIPTS.parent / "pyproject.toml", "-p", "no:cacheprovider", "--continue-on-collection-errors"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *flags, tmp_path], env=os.environ | settings, capture_output=True
    )
    assert f" {summary} in " in run.stdout.decode().splitlines()[-1]
