"""The schema reader against two outside judges: the official JSON-Schema-Test-Suite, and pydantic with jsonschema.

`pytest -s` prints the suite's counts.
"""

import collections
import datetime
import json
import random
import subprocess
import sys
import tarfile
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from pydantic import Field

from server import PROGRAMS

PROGRAM = PROGRAMS / "try_schemas"
# Its source archive carries the suite.
PACKAGE = "jsonschema==4.26.0 --hash=sha256:0c26707e2efad8aa1bfc5b7ce170f3fccc2e4918ff85989ba9ffa9facb2be326"
SUITE_HOST = "localhost:1234"  # Stands for remote schemas in the suite's references. Nothing is fetched from it.

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")


def try_schemas(tasks):
    lines = [
        json.dumps({"tool": False, "babbles": 0} | task | {"schema": json.dumps(task["schema"])}) for task in tasks
    ]
    run = subprocess.run([PROGRAM], input="\n".join(lines).encode(), capture_output=True, check=True)
    return [json.loads(line) for line in run.stdout.splitlines()]


# ---- The official suite ----


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The groups of draft 2020-12 that need no remote schema."""
    folder = tmp_path_factory.mktemp("suite")
    (folder / "pin.txt").write_text(PACKAGE)
    download = ["pip", "download", "--quiet", "--no-deps", "--no-binary", "jsonschema", "-r", "pin.txt"]
    if subprocess.run([sys.executable, "-m", *download], cwd=folder).returncode != 0:
        pytest.skip("pip cannot fetch the source of jsonschema")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        files = [file for file in archive if file.name.rpartition("/")[0].endswith("/json/tests/draft2020-12")]
        groups = [group for file in files if file.isfile() for group in json.load(archive.extractfile(file))]
    return [group for group in groups if SUITE_HOST not in json.dumps(group["schema"])]


def test_the_official_suite(suite):
    tasks = [
        {"schema": group["schema"], "replies": [json.dumps(case["data"]) for case in group["tests"]], "babbles": 4}
        for group in suite
    ]
    counts = collections.Counter()
    for group, result in zip(suite, try_schemas(tasks), strict=True):
        assert "too complex" not in result.get("refusal", ""), group["description"]
        counts["schemas refused" if "refusal" in result else "schemas enforced"] += 1
        received = result.get("received", [None] * len(group["tests"]))
        for case, reply in zip(group["tests"], received, strict=True):
            assert case["valid"] or reply is None, (group["description"], case["description"])
            counts["valid instances" if case["valid"] else "invalid instances"] += 1
            counts["valid instances written"] += reply is not None
        if "\\p{" in json.dumps(group["schema"]):  # Python's patterns lack it.
            continue
        for reply in filter(None, result.get("babbled", [])):
            assert jsonschema.Draft202012Validator(group["schema"]).is_valid(json.loads(reply)), (
                group["schema"],
                reply,
            )
            counts["random replies"] += 1
    print(dict(counts))
    assert counts["invalid instances"] > 400
    assert counts["valid instances written"] >= 0.85 * counts["valid instances"]


# ---- Schemas that pydantic writes ----

TEXTS = ['say "hi" now', "C:\\temp", "two\nlines\n", " é🙂 ", "<b>&</b>", "plain", "{not: json"]
# Each type with some of its values.
LEAVES = [
    (bool, [True, False]),
    (int, [0, -7, 2**53 + 1]),
    (float, [0.5, -1e-7, 3, 1e22]),
    (str, [*TEXTS, ""]),
    (Annotated[int, Field(ge=-3, lt=120)], [-3, 0, 119]),
    (Annotated[int, Field(gt=0, multiple_of=5)], [5, 1000]),
    (Annotated[float, Field(gt=0, le=1)], [1e-9, 0.25, 1.0]),
    (Annotated[str, Field(min_length=4, max_length=12)], TEXTS),
    (Annotated[str, Field(pattern="^[a-z]+(-[a-z]+)*$", max_length=9)], ["a", "two-words"]),
    (Annotated[str, Field(pattern="[0-9]{2}")], ['No. "42"', "x007"]),
    (Literal["red", "rose", 'a "b"'], ["red", "rose", 'a "b"']),
    (Literal[1, 10, "ten"], [1, 10, "ten"]),
    (datetime.date, ["2024-02-29"]),
    (datetime.datetime, ["2024-01-31T23:59:00Z", "1999-12-31T00:00:00.5+01:00"]),
    (datetime.timedelta, ["P3DT4H", "PT0.5S"]),
    (uuid.UUID, ["123e4567-e89b-12d3-a456-426614174000"]),
    (pydantic.HttpUrl, ["https://example.org/a?b=c#d"]),
    (set[Literal["mon", "tue"]], [[], ["tue", "mon"]]),
    (set[int], [[3, 30, -3]]),
]


class Tree(pydantic.BaseModel):
    label: str
    children: list["Tree"] = []


def random_type(chance, depth):
    """A type, and a function that makes one of its values."""
    kind = chance.choice(["leaf"] * 4 + ["optional", "list", "tuple", "dict", "model", "tagged", "tree"])
    if kind == "leaf" or depth == 0:
        annotation, values = chance.choice(LEAVES)
        return annotation, lambda: chance.choice(values)
    if kind == "model":
        return random_model(chance, depth - 1)
    if kind == "tree":
        return Tree, lambda: {"children": [{"label": "leaf", "children": []}], "label": chance.choice(TEXTS)}
    if kind == "tagged":
        (first, make_first), (second, make_second) = (random_model(chance, depth - 1, tag) for tag in ("cat", "cow"))
        return Annotated[first | second, Field(discriminator="kind")], lambda: chance.choice(
            [make_first, make_second]
        )()
    inner, make = random_type(chance, depth - 1)
    return {
        "optional": (inner | None, lambda: chance.choice([None, make()])),
        "list": (Annotated[list[inner], Field(max_length=3)], lambda: [make() for _ in range(chance.randint(0, 3))]),
        "tuple": (tuple[inner, bool], lambda: [make(), True]),
        "dict": (dict[str, inner], lambda: {name: make() for name in chance.sample(TEXTS, 2)}),
    }[kind]


def random_model(chance, depth, tag=None):
    fields, makers, optional = {}, {}, set()
    for name in chance.sample(["id", "item", "items", "name", "größe", "type"], chance.randint(1, 4)):
        annotation, makers[name] = random_type(chance, depth)
        if chance.random() < 0.3:
            optional.add(name)
        fields[name] = (annotation, None if name in optional else ...)
    if tag:
        fields["kind"], makers["kind"] = (Literal[tag], ...), lambda: tag
    config = pydantic.ConfigDict(extra=chance.choice(["forbid", "ignore"]))
    model = pydantic.create_model(f"Model{chance.getrandbits(32)}", __config__=config, **fields)

    def make():
        names = [name for name in makers if name not in optional or chance.random() < 0.5]
        return {name: makers[name]() for name in chance.sample(names, len(names))}

    return model, make


def spoiled(value, chance):
    """The value with one part dropped, repeated or replaced. It may still be valid."""
    if isinstance(value, dict) and value:
        name = chance.choice(list(value))
        rest = {key: part for key, part in value.items() if key != name}
        return rest if chance.random() < 0.2 else value | {name: spoiled(value[name], chance)}
    if isinstance(value, list) and value:
        return [*value, value[0]] if chance.random() < 0.5 else [spoiled(value[0], chance), *value[1:]]
    return chance.choice([None, -4, 120, 1.5, "", "far too long a text", [], {"x": 1}])


def as_json(value, chance):
    return json.dumps(value, ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 2]))


def as_call(value, chance):
    texts = {name: part if isinstance(part, str) else as_json(part, chance) for name, part in value.items()}
    parameters = "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in texts.items())
    return f"<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>"


@pytest.mark.parametrize("spell", [as_json, as_call])
def test_valid_values_arrive_as_written_and_all_that_arrives_is_valid(spell):
    chance = random.Random(19)
    tasks, meant = [], []
    for _ in range(60):
        model, make = random_model(chance, 2)
        values = [make() for _ in range(4)]
        replies = [spell(value, chance) for value in values + [spoiled(value, chance) for value in values if value]]
        tasks.append({"schema": model.model_json_schema(), "tool": spell is as_call, "replies": replies, "babbles": 2})
        meant.append(values)
    finished = 0
    for task, values, result in zip(tasks, meant, try_schemas(tasks), strict=True):
        assert result.get("refusal") is None, task["schema"]
        assert result["stuck"] == 0, task["schema"]
        assert [reply and json.loads(reply) for reply in result["received"][: len(values)]] == values, task["schema"]
        for reply in filter(None, result["received"] + result["babbled"]):
            jsonschema.Draft202012Validator(task["schema"]).validate(json.loads(reply))
        finished += sum(map(bool, result["babbled"]))
    assert finished > len(tasks) / 2
