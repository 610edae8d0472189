#!/usr/bin/env python3
"""Scores a running server on GPQA-Diamond, IFEval, GSM8K and ChartQA, through lm-evaluation-harness.

    scripts/quality.py runs/q4 http://127.0.0.1:8080
    scripts/quality.py runs/iq2 http://127.0.0.1:8080 --against runs/q4

A run is a folder. Each answer is saved as it comes, so the same command goes on with a run that was stopped. Without a
URL, it only prints the saved scores. To score, it needs: pip install 'lm_eval[ifeval]==0.4.13' pillow
"""

import argparse
import base64
import hashlib
import http.client
import io
import json
import math
import os
import random
import statistics
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

VERSION = 1
INSTALL = "pip install 'lm_eval[ifeval]==0.4.13' pillow"
TIMEOUT_SECONDS = 4 * 3600  # A long answer may wait behind others on a slow card.
# Qwen's advice, by whether the model thinks.
SAMPLING = {
    True: {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "min_p": 0, "presence_penalty": 0},
    False: {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, "presence_penalty": 1.5},
}


@dataclass(frozen=True)
class Task:
    config: str  # Among the harness's tasks. It has the data set, the prompt and the scoring.
    metric: str
    filter: str = "none"
    hint: str = ""  # Follows the prompt, so that a chat model puts its answer where the filter looks.


TASKS = {
    "gpqa_diamond": Task(
        "gpqa/cot_zeroshot/gpqa_diamond_cot_zeroshot.yaml",
        "exact_match",
        "flexible-extract",
        "\nEnd your reply with the letter of your choice in parentheses, like this: The answer is (X)",
    ),
    "ifeval": Task("ifeval/ifeval.yaml", "prompt_level_strict_acc"),
    "gsm8k": Task(
        "gsm8k/gsm8k-cot-zeroshot.yaml",
        "exact_match",
        "flexible-extract",
        "\nEnd your reply with the result as a whole number, like this: The answer is N",
    ),
    "chartqa": Task("chartqa/chartqa.yaml", "relaxed_accuracy"),
}


class Failure(Exception):
    """Its text names the cause and the fix."""


class Server:
    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else "http://" + url).rstrip("/").removesuffix("/v1")
        self.model = self.call("/v1/models")["data"][0]["id"]
        try:
            self.status = self.call("/status")
        except Failure:  # Only Tandem has it.
            self.status = {}

    def call(self, route: str, body: Any = None) -> Any:
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get("OPENAI_API_KEY"):
            headers["Authorization"] = "Bearer " + key
        request = urllib.request.Request(self.url + route, body and json.dumps(body).encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS if body else 30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            advice = "; put the server's key in OPENAI_API_KEY" if error.code == 401 else ""
            text = error.read(300).decode(errors="replace")
            raise Failure(f"{self.url}{route} answered {error.code}: {text!r}{advice}") from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failure(f"{self.url} did not answer ({error}); start the server, then run this again") from error

    def identity(self) -> dict[str, Any]:
        """Quantizations of a model share its name, so their sizes tell them apart."""
        if "model_bytes" not in self.status:
            return {"model": self.model}
        memory = self.status["memory"]
        kv_bytes = sum(rank["kv_bytes"] for rank in memory["ranks"]) // memory["kv_capacity"]
        return {"model": self.model, "model_bytes": self.status["model_bytes"], "kv_bytes_per_token": kv_bytes}


class Run:
    """run.json holds the settings and each question's score. answers.jsonl holds one answer a line."""

    def __init__(self, folder: Path, settings: dict[str, Any] | None = None) -> None:
        """With `settings`, a run is begun or resumed. Without them, it must exist."""
        self.folder, self.path = folder, folder / "run.json"
        self.settings: dict[str, Any] = settings or {}
        self.scores: dict[str, dict[str, Any]] = {}
        if self.path.exists():
            self._read(settings)
        elif settings is None:
            raise Failure(f"{folder} holds no run; give a server's URL to make one")
        else:
            folder.mkdir(parents=True, exist_ok=True)
            self.save()

    def _read(self, settings: dict[str, Any] | None) -> None:
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["version"] != VERSION:
                raise Failure(f"{self.path} has version {stored['version']}, and this script reads only {VERSION}")
            self.settings, self.scores = stored["settings"], stored["scores"]
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"{self.path} is damaged or no run of this script; name another folder") from error
        changes = [f"{key} {old}" for key, old in self.settings.items() if settings and settings.get(key) != old]
        if changes:
            raise Failure(f"{self.folder} was begun with {', '.join(changes)}; restore that, or name another folder")

    def save(self) -> None:
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({"version": VERSION, "settings": self.settings, "scores": self.scores}))
        partial.replace(self.path)

    def answers(self) -> dict[str, Any]:
        """By question. A line that a crash has cut short is left out, and so is asked again."""
        path, answers = self.folder / "answers.jsonl", {}
        for line in path.read_bytes().splitlines() if path.exists() else []:
            try:
                answer = json.loads(line)
                answers[answer["question"]] = answer
            except (ValueError, KeyError, TypeError):
                continue
        return answers

    def add_answer(self, answer: dict[str, Any]) -> None:
        with (self.folder / "answers.jsonl").open("a") as file:
            file.write("\n" + json.dumps(answer))


def content_of(task: Task, arguments: tuple[Any, ...]) -> list[dict[str, Any]]:
    """The user's message for the arguments of a harness's request."""
    content: list[dict[str, Any]] = []
    for picture in arguments[2]["visual"] if len(arguments) > 2 else []:
        png = io.BytesIO()
        (picture.convert("RGB") if picture.mode == "CMYK" else picture).save(png, "PNG", compress_level=1)
        url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        content.append({"type": "image_url", "image_url": {"url": url}})
    text = arguments[0].removeprefix("<image>") if content else arguments[0]
    return [*content, {"type": "text", "text": text + task.hint}]


def name_question(name: str, request: Any) -> str:
    """A name that is the same in every run, and changes with the prompt or its pictures."""
    digest = hashlib.sha256(request.args[0].encode())
    for picture in request.args[2]["visual"] if len(request.args) > 2 else []:
        digest.update(picture.tobytes())
    return f"{name}/{request.doc_id}/{digest.hexdigest()[:12]}"


def answer_all(name: str, requests: list[Any], server: Server, run: Run, concurrency: int) -> list[Any]:
    """Asks the questions that the run has no answer to yet, and returns all answers in order."""
    from tqdm import tqdm

    def ask(question: str) -> dict[str, Any]:
        body = {
            "model": server.model,
            "messages": [{"role": "user", "content": content_of(TASKS[name], questions[question].args)}],
            "max_tokens": run.settings["max_tokens"],
            "seed": random.Random(f"{run.settings['seed']} {question}").getrandbits(31),
            "chat_template_kwargs": {"enable_thinking": run.settings["thinking"]},
            **SAMPLING[run.settings["thinking"]],
        }
        choice = server.call("/v1/chat/completions", body)["choices"][0]
        text = (choice["message"].get("content") or "").strip()
        return {"question": question, "text": text, "cut_off": choice["finish_reason"] == "length"}

    questions = {name_question(name, request): request for request in requests}
    answers = run.answers()
    missing = [question for question in questions if question not in answers]
    progress = tqdm(desc=name, total=len(questions), initial=len(questions) - len(missing), smoothing=0, unit="answer")
    with ThreadPool(concurrency) as pool, progress:
        for answer in pool.imap_unordered(ask, missing):
            run.add_answer(answer)
            answers[answer["question"]] = answer
            progress.update()
    return [answers[question] for question in questions]


def read_local_data(folder: Path, name: str) -> Any:
    import datasets

    builders = {".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}
    for ending, builder in builders.items():
        if (path := folder / (name + ending)).exists():
            rows = datasets.load_dataset(builder, data_files=str(path), split="train")
            if isinstance(rows.features.get("image"), datasets.Value):
                rows = rows.map(lambda row: {"image": str(folder.absolute() / row["image"])})
                rows = rows.cast_column("image", datasets.Image())
            return {"train": rows, "test": rows}
    raise Failure(f"{folder} has no {name}{', '.join(builders)}; add one, or leave the task out of --tasks")


def load_task(name: str, data: Path | None) -> Any:
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    config = load_yaml(Path(lm_eval.__file__).parent / "tasks" / TASKS[name].config)
    random.seed(0)  # GPQA shuffles its choices.
    try:
        if data is not None:
            splits = read_local_data(data, name)
            config["custom_dataset"] = lambda **_: splits
        return ConfigurableTask(config=config | {"task": name})
    except (Failure, ImportError):
        raise
    except Exception as error:  # The data sets' library has many kinds.
        advice = "check its columns" if data else "a gated one needs HF_TOKEN, and --data takes local copies"
        raise Failure(f"cannot load the data set of {name} ({error!r}); {advice}") from error


def score(name: str, task: Any, server: Server, run: Run, options: argparse.Namespace) -> None:
    from lm_eval.api.model import LM
    from lm_eval.evaluator import evaluate

    concurrency = options.concurrency or server.status.get("memory", {}).get("max_concurrency", 4)
    answers: dict[int, Any] = {}

    class Chat(LM):
        """The harness's own client cannot resume a run that samples or has pictures."""

        MULTIMODAL = True

        def generate_until(self, requests: list[Any]) -> list[str]:
            found = answer_all(name, requests, server, run, concurrency)
            answers.update((request.doc_id, answer) for request, answer in zip(requests, found, strict=True))
            return [answer["text"] for answer in found]

        def loglikelihood(self, requests: list[Any]) -> Any:
            raise NotImplementedError("these tasks only generate")

        loglikelihood_rolling = loglikelihood

    report = evaluate(Chat(), {"tasks": {name: task}}, limit=options.limit, bootstrap_iters=0)
    samples = [sample for sample in report["samples"][name] if sample["filter"] == TASKS[name].filter]
    run.scores[name] = {
        "right": {answers[each["doc_id"]]["question"]: bool(each[TASKS[name].metric]) for each in samples},
        "cut_off": sum(answer["cut_off"] for answer in answers.values()),
    }
    run.save()


def choose_tasks(asked: list[str] | None, server: Server) -> list[str]:
    names = asked or list(TASKS)
    if "chartqa" in names and server.status.get("vision") is False:
        if asked:
            raise Failure("chartqa has pictures; start the server with --vision")
        print("Leaving out chartqa, since the server was started without --vision.", file=sys.stderr)
        names.remove("chartqa")
    return names


def with_error(values: list[int], sign: str = "") -> str:
    """The mean and its standard error, in percent."""
    if not values:
        return "-"
    error = f"{100 * statistics.stdev(values) / math.sqrt(len(values)):.1f}" if len(values) > 1 else "?"
    return f"{100 * statistics.mean(values):{sign}.1f} +- {error}"


def print_table(runs: list[Run]) -> None:
    """Two runs are compared on the questions that both have, and in pairs, which takes their difficulty out."""
    rows = [["Task", "Questions", *(str(run.folder) for run in runs), *["Difference"][: len(runs) - 1], "Cut off"]]
    for name in TASKS:
        scores = [run.scores.get(name, {"right": {}, "cut_off": "-"}) for run in runs]
        scored = [set(each["right"]) for each in scores if each["right"]]
        if not scored:
            continue
        questions = sorted(set.intersection(*scored))
        columns = [[int(each["right"][q]) for q in questions if each["right"]] for each in scores]
        cells = [with_error(column) for column in columns]
        if len(runs) == 2:
            cells.append(with_error([a - b for a, b in zip(*columns, strict=False)], "+"))
        rows.append([name, str(len(questions)), *cells, " / ".join(str(each["cut_off"]) for each in scores)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print("Percent right, with standard errors. A difference within twice its error may well be chance.")
    for key in ("thinking", "max_tokens", "harness"):
        if runs[0].settings.get(key) != runs[-1].settings.get(key):
            print(f"The runs differ in {key}: {runs[0].settings.get(key)} and {runs[-1].settings.get(key)}.")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)


def task_names(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if not set(names) <= set(TASKS):
        raise argparse.ArgumentTypeError("takes some of " + ",".join(TASKS))
    return names


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("url", nargs="?", help="of the server; OPENAI_API_KEY is sent to it if set")
    parser.add_argument("--against", type=Path, metavar="RUN", help="another run, to print beside this one")
    scoring = [
        parser.add_argument("--tasks", type=task_names, help=f"some of {','.join(TASKS)} [all]"),
        parser.add_argument("--limit", type=positive, metavar="N", help="only each task's first N questions"),
        parser.add_argument("--data", type=Path, metavar="DIR", help="local data sets: TASK.jsonl, .csv or .parquet"),
        parser.add_argument("--no-thinking", action="store_true", help="much faster, and scores less"),
        parser.add_argument("--max-tokens", type=positive, default=32768, metavar="N", help="of an answer [32768]"),
        parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the sampling [0]"),
        parser.add_argument("--concurrency", type=positive, metavar="N", help="requests at once [the server's most]"),
    ]
    options = parser.parse_intermixed_args()
    if "://" in str(sys.argv[1]):
        parser.error("give the run's folder before the URL")
    for flag in scoring:
        if options.url is None and getattr(options, flag.dest) != flag.default:
            parser.error(f"{flag.option_strings[0]} needs a server's URL")
    return options


def score_all(options: argparse.Namespace) -> Run:
    import lm_eval

    server = Server(options.url)
    # All data sets come first, so that a missing one does not show only after hours.
    tasks = {name: load_task(name, options.data) for name in choose_tasks(options.tasks, server)}
    settings = {"thinking": not options.no_thinking, "max_tokens": options.max_tokens, "seed": options.seed}
    run = Run(options.run, server.identity() | settings | {"harness": lm_eval.__version__})
    for name, task in tasks.items():
        score(name, task, server, run, options)
    return run


def main() -> None:
    options = parse_options()
    try:
        others = [Run(options.against)] if options.against else []
        print_table([score_all(options) if options.url else Run(options.run), *others])
    except ImportError as error:
        sys.exit(f"{error}; run: {INSTALL}")
    except (Failure, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The answers so far are saved, and the same command goes on from there.")


if __name__ == "__main__":
    main()
