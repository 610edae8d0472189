"""lm-evaluation-harness scores a local task through /v1/completions as transformers would."""

import json

import pytest
import transformers

from random_model import logprobs, make_model, save_folder
from server import serve

lm_eval = pytest.importorskip("lm_eval")
datasets = pytest.importorskip("datasets")

QUESTIONS = ["two and two make", "the sky is", "water boils at", "a cat says"]
CHOICES = ["four", "blue", "one hundred degrees", "meow"]


def expected_score(model, tokenizer, question, choice):
    ids = tokenizer.encode(question)
    start = len(ids)
    ids += tokenizer.encode(f"{question} {choice}")[start:]
    rows = logprobs(model, ids)
    return sum(rows[at - 1, ids[at]].item() for at in range(start, len(ids)))


def test_multiple_choice(tmp_path):
    model = make_model(query_group=4, value_group=1, tied=False)
    save_folder(model, tmp_path / "model")
    tokenizer_file = str(tmp_path / "model/tokenizer.json")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=tokenizer_file, eos_token="<|endoftext|>")
    tokenizer.save_pretrained(tmp_path / "tokenizer")

    # The right answer is the one that the reference likes best.
    scores = [[expected_score(model, tokenizer, question, choice) for choice in CHOICES] for question in QUESTIONS]
    rows = [{"question": text, "label": row.index(max(row))} for text, row in zip(QUESTIONS, scores, strict=True)]
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = datasets.Dataset.from_json(str(tmp_path / "task.jsonl"), cache_dir=str(tmp_path))
    task = {
        "task": "local",
        "custom_dataset": lambda **_: {"test": dataset},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": CHOICES,
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    with serve(tmp_path / "model", "--kv-dtype", "f16") as server:
        report = lm_eval.simple_evaluate(
            model="local-completions",
            model_args={
                "model": str(tmp_path / "tokenizer"),
                "base_url": server.url + "/v1/completions",
                "tokenizer_backend": "huggingface",
            },
            batch_size=4,
            tasks=[task],
            task_manager=pytest.importorskip("lm_eval.tasks").TaskManager(include_defaults=False),
        )

    samples = sorted(report["samples"]["local"], key=lambda sample: sample["doc_id"])
    for sample, expected in zip(samples, scores, strict=True):
        assert [score for score, _ in sample["filtered_resps"]] == pytest.approx(expected, abs=0.1)
    assert report["results"]["local"]["acc,none"] == 1
