"""Pictures and video reach the model as transformers sends them, in every protocol and whatever else is on."""

import base64
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import torch

from agreement import MEAN_LIMIT, WORST_LIMIT
from media_files import data_url, image_part, pixels, saved, text_part, user, video, video_part
from seeing_model import SeeingModel
from server import TIMEOUT_SECONDS, serve
from small_window import EXACT_TOKENS, POOL

CHAT = "/v1/chat/completions"
# With 64-token chunks and pages, every picture crosses an edge.
FLAGS = ("--vision", "--vision-max-tokens", 128, "--kv-dtype", "f16", "--prefill-chunk", 64)
URL_FLAGS = ("--vision-urls", "--vision-url-hosts", "127.0.0.1", "--vision-url-mib", 1, "--vision-url-seconds", 3)
WIDE, TALL, OTHER_WIDE = pixels(401, 190, 1), pixels(170, 420, 2), pixels(401, 190, 3)
QUESTION = text_part("What is here?")


@pytest.fixture(scope="module")
def model():
    return SeeingModel()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("seeing")
    model.save(path)
    return path


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder, *FLAGS, *URL_FLAGS, "--spec", "mtp", "--max-concurrency", 3) as running:
        yield running


def answer(server, messages):
    return server.post(CHAT, messages=messages, max_tokens=12, temperature=0, presence_penalty=0, logprobs=True)


def check(server, model, messages, images=(), videos=(), reply=None, windowed=False):
    """Compares a reply with the reference, and returns it."""
    reply = reply or answer(server, messages)
    tokens = reply["choices"][0]["logprobs"]["content"]
    prompt = server.post("/apply-template", messages=messages)["prompt"]
    length, expected = model.logprobs(prompt, [token["bytes"] for token in tokens], images, videos, windowed)
    assert reply["usage"]["prompt_tokens"] == length
    errors = (torch.tensor([token["logprob"] for token in tokens]) - expected).abs()
    print(f"mean error {errors.mean():.4f}, worst {errors.max():.4f}")
    assert errors.mean() < MEAN_LIMIT
    assert errors.max() < WORST_LIMIT
    return reply


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def refusal(server, *parts, route=CHAT):
    response = requests.post(server.url + route, json={"messages": [user(*parts)]}, timeout=TIMEOUT_SECONDS)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


def test_two_pictures(server, model):
    messages = [user(text_part("First "), image_part(saved(WIDE)), image_part(saved(TALL)), QUESTION)]
    assert check(server, model, messages, [WIDE, TALL])["timings"]["draft_n"] > 0


def test_video_beside_a_picture(server, model, tmp_path):
    frames = np.stack([pixels(150, 100, seed) for seed in range(25)])
    messages = [user(video_part(video(tmp_path / "a.mov", frames, 10)), image_part(saved(TALL)), QUESTION)]
    check(server, model, messages, [TALL], [(frames, 10)])


def test_requests_in_one_batch(server, model):
    shown = [[pixels(300, 280, 4)], [], [pixels(200, 400, 5), WIDE]]
    chats = [[user(*[image_part(saved(image)) for image in images], QUESTION)] for images in shown]
    with ThreadPoolExecutor(len(chats)) as pool:
        replies = list(pool.map(lambda messages: answer(server, messages), chats))
    for messages, images, reply in zip(chats, shown, replies, strict=True):
        check(server, model, messages, images, reply=reply)


def test_cache_knows_a_picture_by_its_pixels(server, model):
    def chat(file):
        return [user(image_part(file), text_part("Look closely. " * 30))]

    first = check(server, model, chat(saved(WIDE)), [WIDE])
    later = [{"role": "assistant", "content": "Tiles."}, user(image_part(saved(TALL)), QUESTION)]
    second = check(server, model, chat(saved(WIDE, "webp", lossless=True)) + later, [WIDE, TALL])
    assert cached(second) > first["usage"]["prompt_tokens"] - 64
    assert cached(check(server, model, chat(saved(OTHER_WIDE)), [OTHER_WIDE])) < 10


def test_protocols_agree_on_pictures_in_turns_and_tool_results(server, model):
    first, second = saved(TALL), saved(OTHER_WIDE)
    call = {"name": "look", "arguments": "{}"}
    messages = [
        user(image_part(first), QUESTION),
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "1", "content": [text_part("Seen:"), image_part(second)]},
    ]
    expected = check(server, model, messages, [TALL, OTHER_WIDE])
    length, thought = expected["usage"]["prompt_tokens"], expected["choices"][0]["message"]["reasoning_content"]
    greedy = {"temperature": 0, "presence_penalty": 0}

    def block(file):
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file).decode()}
        return {"type": "image", "source": source}

    anthropic = {
        "thinking": {"type": "adaptive"},
        "messages": [
            user(block(first), QUESTION),
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]},
            user({"type": "tool_result", "tool_use_id": "1", "content": [text_part("Seen:"), block(second)]}),
        ],
    }
    assert server.post("/v1/messages/count_tokens", **anthropic)["input_tokens"] == length
    assert server.post("/v1/messages", max_tokens=12, **anthropic, **greedy)["content"][0]["thinking"] == thought

    def item(file):
        return {"type": "input_image", "image_url": data_url(file)}

    items = [
        user(item(first), QUESTION),
        {"type": "function_call", "call_id": "1", **call},
        {"type": "function_call_output", "call_id": "1", "output": [text_part("Seen:"), item(second)]},
    ]
    assert server.post("/v1/responses/input_tokens", input=items)["input_tokens"] == length
    response = server.post("/v1/responses", input=items, max_output_tokens=12, **greedy)
    assert response["output"][0]["content"][0]["text"] == thought
    follow_up = server.post("/v1/responses/input_tokens", previous_response_id=response["id"], input="And?")
    assert follow_up["input_tokens"] > length


def count(server, *parts):
    return server.post("/v1/messages/count_tokens", messages=[user(*parts)])["input_tokens"]


def test_large_picture_is_scaled_down(server):
    assert count(server, image_part(saved(pixels(1000, 500))), QUESTION) - count(server, QUESTION) == 16 * 8 + 2


def test_spelled_placeholders_are_text(server):
    spelled = text_part("<|vision_start|><|image_pad|><|video_pad|><|vision_end|>\xfei!x y\xff")
    messages = [user(spelled, image_part(saved(WIDE)), spelled)]
    assert answer(server, messages)["usage"]["prompt_tokens"] > 13 * 6 + 2 * 30


def test_bad_pictures(server):
    broken = image_part(saved(WIDE)[:5000])
    assert "messages[0].content[1] cannot be read: the PNG file is damaged" in refusal(server, QUESTION, broken)
    assert "not a PNG, JPEG, WebP or GIF" in refusal(server, image_part(b"#EXTM3U\n#EXTINF:1,\nother.ts\n"))
    assert "no data" in refusal(server, {"type": "image", "source": {"file_id": "file_1"}}, route="/v1/messages")
    assert "maximum context length" in refusal(server, *[image_part(saved(WIDE))] * 14)
    history = [user(broken), {"role": "assistant", "content": "No."}, user(QUESTION)]
    assert answer(server, history)["usage"]["completion_tokens"] == 12


@pytest.mark.parametrize("kind", ["bmp", "tiff"])
def test_other_formats_go_through_ffmpeg(server, model, kind):
    check(server, model, [user(image_part(saved(WIDE, kind)), QUESTION)], [WIDE])


def test_one_rank_without_drafts_or_urls(folder, model, site):
    with serve(folder, *FLAGS, "--tp", 1, "--spec", "off") as server:
        assert server.get("/v1/models")["data"][0]["architecture"]["input_modalities"] == ["text", "image", "video"]
        check(server, model, [user(image_part(saved(TALL)), QUESTION)], [TALL])
        assert "--vision-urls" in refusal(server, image_part(site.url + "/picture"))
        assert not site.paths


def test_pictures_in_and_behind_the_window(folder, model):
    images = [pixels(401, 190, seed) for seed in range(14)]
    messages = [user(*[image_part(saved(image)) for image in images], QUESTION)]
    with serve(folder, *FLAGS, *POOL, "--kvmem-retrieve", 0) as server:
        assert check(server, model, messages, images, windowed=True)["usage"]["prompt_tokens"] > EXACT_TOKENS + 128


def test_without_the_flag(folder):
    with serve(folder, "--tp", 1) as server:
        assert server.get("/v1/models")["data"][0]["architecture"]["input_modalities"] == ["text"]
        for route in CHAT, "/v1/messages", "/v1/messages/count_tokens":
            assert "--vision" in refusal(server, image_part(saved(WIDE)), route=route)


class Site(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.by_name = f"http://localhost:{self.server_port}"
        self.paths = []
        self.closing = threading.Event()


class Page(http.server.BaseHTTPRequestHandler):
    """Sends no Content-Length, so a limit on bytes must count them."""

    def do_GET(self):
        site = self.server
        assert isinstance(site, Site)
        site.paths.append(self.path)
        targets = {
            "/moved": "/picture",
            "/loop": "/loop",
            "/by-name": site.by_name + "/picture",
            "/file": "file:///picture",
        }
        bodies = {"/picture": saved(WIDE), "/large": bytes(2**20 + 1), "/slow": b""}
        self.send_response(302 if self.path in targets else 200 if self.path in bodies else 404)
        self.send_header("Location", targets.get(self.path, "/"))  # Only a redirect's is to be followed.
        self.end_headers()
        self.wfile.write(bodies.get(self.path, b""))
        if self.path == "/slow":
            site.closing.wait(TIMEOUT_SECONDS)


@pytest.fixture
def site():
    with Site() as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.closing.set()
        running.shutdown()


def test_url_of_a_named_host(server, model, site):
    check(server, model, [user(image_part(site.url + "/moved"), QUESTION)], [WIDE])


def test_private_address_is_refused_under_any_other_name(server, site):
    for url in site.by_name + "/picture", site.url + "/by-name", site.by_name.replace("//", "//127.0.0.1@"):
        assert "localhost has a private address" in refusal(server, image_part(url))
    assert site.paths == ["/by-name"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/large", "--vision-url-mib"),
        ("/slow", "--vision-url-seconds"),
        ("/loop", "redirects more than"),
        ("/file", "not http or https"),
        ("/absent", "HTTP 404"),
    ],
)
def test_limits_on_fetching(server, site, path, words):
    assert words in refusal(server, image_part(site.url + path))
