"""Checks the tensors that Tandem reads from a model's files, and the model that it serves from them."""

import math
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from agreement import check_prompt_logprobs
from checkpoints import Checkpoint, Tensors
from server import PROGRAMS, serve

Requests = Mapping[str, tuple[str, Sequence[int]]]  # The kind and the shape of each tensor, by its name.


def run_reader(path: Path, requests: Requests) -> subprocess.CompletedProcess[bytes]:
    lines = "".join(f"{kind} {name} {math.prod(shape[:-1])} {shape[-1]}\n" for name, (kind, shape) in requests.items())
    return subprocess.run([PROGRAMS / "print_tensors", path], input=lines.encode(), capture_output=True, check=False)


def read(path: Path, requests: Requests) -> Tensors:
    result = run_reader(path, requests)
    assert result.returncode == 0, result.stderr
    values = torch.frombuffer(bytearray(result.stdout), dtype=torch.float32)
    parts = values.split([math.prod(shape) for _, shape in requests.values()])
    return {name: part.reshape(shape) for (name, (_, shape)), part in zip(requests.items(), parts, strict=True)}


def assert_same(got: Tensors, expected: Tensors) -> None:
    """But for FP32's rounding of a product or a rotation."""
    for name, values in expected.items():
        torch.testing.assert_close(got[name], values, rtol=1e-6, atol=1e-6 * values.abs().max().item(), msg=name)


def assert_decodes_to(path: Path, tensors: Tensors) -> None:
    kinds = {name: "matrix" if t.dim() == 2 and "visual" not in name else "values" for name, t in tensors.items()}
    assert_same(read(path, {name: (kinds[name], tensor.shape) for name, tensor in tensors.items()}), tensors)


def assert_served_as(path: Path, checkpoint: Checkpoint, tensors: Tensors, ranks: int) -> None:
    with serve(path, "--tp", ranks, "--kv-dtype", "f16") as server:
        check_prompt_logprobs(server, checkpoint.model(tensors), checkpoint.prompt)
