"""What llama.cpp's real converter writes is read as the checkpoint that it was given, and runs as in transformers."""

import copy
import dataclasses
import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from agreement import check_prompt_logprobs
from checkpoints import random_checkpoint
from decoded_tensors import assert_decodes_to, assert_served_as
from llama_cpp_converter import NEWER_TYPES, convert
from server import PROGRAMS, serve

YARN = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 256}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    whole = random_checkpoint(tmp_path_factory.mktemp("random"))
    return dataclasses.replace(whole, tensors={name: t for name, t in whole.tensors.items() if "visual" not in name})


@pytest.fixture(scope="module")
def stretched(checkpoint):
    config = copy.deepcopy(checkpoint.config) | {"max_position_embeddings": 768}
    config["rope_parameters"] |= YARN
    return dataclasses.replace(checkpoint, config=config)


@pytest.fixture(scope="module")
def fp8(checkpoint):
    """The codes and the scale of each projection, as ModelOpt's FP8 has them."""
    weights = {name: t for name, t in checkpoint.tensors.items() if "proj" in name and t.dim() == 2}
    scales = {name: weight.abs().max() / 448 for name, weight in weights.items()}
    return {name: ((weights[name] / scale).to(torch.float8_e4m3fn), scale) for name, scale in scales.items()}


def save_as_released(checkpoint, folder, changed=None, **settings):
    folder.mkdir()
    tensors = {name: tensor.bfloat16() for name, tensor in checkpoint.tensors.items()} | (changed or {})
    nested = {name: name if name.startswith(("mtp.", "lm_head.")) else f"model.{name}" for name in tensors}
    save_file({nested[name]: tensor for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(checkpoint.config | {"mtp_num_hidden_layers": 1} | settings))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    shutil.copy(checkpoint.folder / "tokenizer.json", folder)
    return folder


@pytest.fixture(scope="module")
def converted(checkpoint, stretched, fp8, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    plain = save_as_released(checkpoint, folder / "plain")
    stored = {name: codes for name, (codes, _) in fp8.items()} | {f"{name}_scale": s for name, (_, s) in fp8.items()}
    quantization = {"quant_method": "modelopt", "quant_algo": "FP8"}
    runs = {
        "default": [plain],
        "fused": [plain, "--fuse-qkv"],
        "yarn": [save_as_released(stretched, folder / "yarn")],
        "fp8": [save_as_released(checkpoint, folder / "fp8", stored, quantization_config=quantization)],
    }
    convert([[*words, "--outfile", folder / f"{name}.gguf"] for name, words in runs.items()], folder / "samples.npz")
    return folder


@pytest.mark.parametrize(("name", "merged"), [("default", "blk.0.attn_qkv_gate."), ("fused", "blk.1.attn_qkv.")])
def test_merged_tensors(checkpoint, converted, name, merged):
    path = converted / f"{name}.gguf"
    assert merged.encode() in path.read_bytes()
    assert_decodes_to(path, checkpoint.tensors)
    assert_served_as(path, checkpoint, {}, ranks=2)


def test_fp8_is_kept(checkpoint, converted, fp8):
    weights = {name: codes.float() * scale for name, (codes, scale) in fp8.items()}
    path = converted / "fp8.gguf"
    assert b"blk.0.ffn_up.scale" in path.read_bytes()
    assert_decodes_to(path, checkpoint.tensors | weights)
    assert_served_as(path, checkpoint, weights, ranks=2)


@pytest.mark.parametrize(
    ("name", "flags"), [("yarn.gguf", []), ("yarn", ["--rope", "yarn"]), ("yarn.gguf", ["--rope", "native"])]
)
def test_a_file_that_states_yarn_gets_it_unless_told_otherwise(checkpoint, stretched, converted, name, flags):
    with serve(converted / name, "--kv-dtype", "f16", "--max-context", 256, *flags) as server:
        check_prompt_logprobs(server, (checkpoint if "native" in flags else stretched).model(), checkpoint.prompt)


@pytest.mark.parametrize("name", NEWER_TYPES)
def test_newer_types_decode_as_in_llama_cpp(converted, name):
    samples = np.load(converted / "samples.npz")
    command = [PROGRAMS / "decode_blocks", str(NEWER_TYPES[name])]
    decoded = subprocess.run(command, input=samples[name].tobytes(), capture_output=True, check=True).stdout
    np.testing.assert_array_equal(np.frombuffer(decoded, np.float32), samples[f"{name} values"].flatten())
