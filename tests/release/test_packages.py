"""Each way to get Tandem ends in a server that answers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from reciting_model import prompt_before, recital
from server import serve

ROOT = Path(__file__).resolve().parents[2]
# The C library, and the driver's, are the host's own.
HOSTS_OWN = re.compile(r"ld-linux|lib(c|dl|m|mvec|pthread|resolv|rt|util|cuda|nvidia-.*|nss_.*)[.-]")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def check_answer(server):
    reply = server.post("/v1/completions", prompt=prompt_before(7), max_tokens=5, temperature=0)
    assert reply["choices"][0]["text"] == recital(7, 5)


def check_serves_by_itself(home, model):
    with serve(model, launch=["env", "-u", "LD_LIBRARY_PATH", "-C", home, home / "bin/tandem", "serve"]) as server:
        check_answer(server)
        coordinator = psutil.Process(server.process.pid)
        for process in coordinator, *coordinator.children():
            libraries = {Path(region.path) for region in process.memory_maps() if ".so" in region.path}
            foreign = {path for path in libraries if home not in path.parents and not HOSTS_OWN.match(path.name)}
            assert not foreign
            assert home in Path(process.exe()).parents


def test_an_install_can_be_moved_and_has_gpu_code_for_volta(model, tmp_path):
    script = 'source scripts/lib/build.sh; use_build_tools; cmake --install "$build_dir" --prefix "$1"'
    run("bash", "-ec", script, "bash", tmp_path / "first", cwd=ROOT)
    home = (tmp_path / "first").rename(tmp_path / "then elsewhere")
    try:
        check_serves_by_itself(home, model)
        findings = subprocess.run([home / "bin/tandem", "doctor"], capture_output=True, text=True).stdout
        if "this build has no CUDA" not in findings:
            for subject in "kernels", "cuBLAS", "NCCL":
                assert re.search(f"{subject} +has sm_70: {re.escape(str(home))}", findings), findings
    finally:
        shutil.rmtree(home)  # Over a gigabyte, which pytest would keep.


def test_the_archive_serves_where_it_is_unpacked(model, tmp_path):
    archive = run(ROOT / "scripts/package.sh", "--without-cuda-libraries", tmp_path)
    run("tar", "--extract", "--file", archive, cwd=tmp_path)
    home = Path(archive.removesuffix(".tar.gz"))
    for name in "LICENSE", "deploy/tandem.service", "docs/operations.md", "licenses/panel/NOTICE":
        assert (home / "share/tandem" / name).is_file()
    check_serves_by_itself(home, model)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_fresh_clone_builds_and_serves(model, tmp_path, monkeypatch):
    clone = tmp_path / "tandem"
    run("git", "clone", "--quiet", ROOT.as_uri(), clone)
    monkeypatch.setenv("TANDEM_BUILD_DIR", os.fspath(clone / "build"))
    run(clone / "scripts/launch-tp2.sh", "--help")  # A cold build takes longer than a server may to start.
    with serve(model, launch=[clone / "scripts/launch-tp2.sh"]) as server:
        check_answer(server)
        assert clone in Path(psutil.Process(server.process.pid).exe()).parents
