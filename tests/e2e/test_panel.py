"""The web panel in a real browser, against a real server."""

import re

import pytest
import requests

from browser import chromium
from server import TIMEOUT_SECONDS, serve
from talking_model import CODE, REASONING, TAGS, save_talking_model

KEY = "open-sesame"
CONTEXT = 32768
ENTER, ESCAPE = "\ue007", "\ue00c"
FINISHED = '.reply[aria-busy="false"]'
PASTE_PICTURE = """
const canvas = Object.assign(document.createElement("canvas"), {width: 64, height: 64});
const blob = await new Promise((resolve) => canvas.toBlob(resolve));
const clipboardData = new DataTransfer();
clipboardData.items.add(new File([blob], "pasted.png", {type: "image/png"}));
document.getElementById("prompt").dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
"""
# Notes the requests, and the text that is copied. `arguments[0]` is laid over the server's status.
WATCH = """
const [original, changes] = [fetch, arguments[0]];
window.sent = [];
window.fetch = async (path, options) => {
  if (path === "v1/chat/completions") sent.push(JSON.parse(options.body));
  const response = await original(path, options);
  return path === "status" ? Response.json({...await response.json(), ...changes}) : response;
};
navigator.clipboard.writeText = async (text) => { window.copied = text; };
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_talking_model(folder)
    with serve(folder, "--model-id", "talker", "--max-context", CONTEXT, "--api-key", KEY, "--greedy") as running:
        yield running


@pytest.fixture
def locked(browser, server):
    """The panel as a new visitor gets it."""
    browser.driver.switch_to.new_window("tab")
    browser.driver.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "all"})
    browser.driver.get(server.url)
    yield browser
    errors = browser.errors()
    browser.driver.close()
    browser.driver.switch_to.window(browser.driver.window_handles[0])
    assert errors == []


@pytest.fixture
def page(locked):
    locked.find("#key").send_keys(KEY, ENTER)
    locked.find("#state.ready")
    locked.run(WATCH, {})
    return locked


def ask(page, text):
    replies = len(page.texts(FINISHED))
    page.find("#prompt").send_keys(text, ENTER)
    page.until(lambda: len(page.texts(FINISHED)) > replies)


def start_endless_reply(page):
    page.choose("#thinking", "none")
    page.find("#prompt").send_keys("Go on", ENTER)
    page.until(lambda: "tick tock" in "".join(page.texts(".markdown")))


def test_the_page_needs_no_key_but_its_data_does(server):
    def get(path, **headers):
        return requests.get(server.url + path, headers=headers, timeout=TIMEOUT_SECONDS)

    policy = get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert [get(path).status_code for path in ("/panel/app.js", "/panel/absent.js")] == [200, 404]
    assert [get(path).status_code for path in ("/status", "/metrics", "/ranks/0/metrics")] == [401] * 3
    assert "tandem_worker_steps_total" in get("/ranks/0/metrics", Authorization=f"Bearer {KEY}").text
    assert get("/ranks/9/metrics", Authorization=f"Bearer {KEY}").status_code == 404


def test_it_asks_for_the_key_until_it_is_right(locked):
    locked.find("#key").send_keys("wrong", ENTER)
    locked.find("#key-error")
    locked.find("#key").clear()
    locked.find("#key").send_keys(KEY, ENTER)
    assert locked.find("#state.ready").text == "talker"
    assert KEY not in locked.run("return JSON.stringify(localStorage)")
    locked.driver.refresh()
    locked.find("#state.ready")


def test_a_reply_is_markdown_with_folded_reasoning_and_statistics(page):
    ask(page, "Hello")
    assert page.texts(".markdown :is(h2, strong, td)") == ["Title", "bold words", "1", "2"]
    assert page.texts(".markdown pre") == [CODE]
    assert "def" in page.texts(".hljs-keyword")
    assert page.texts(".reasoning:not([open]) > div") == [REASONING]
    page.find(".code button").click()
    assert page.run("return copied") == CODE
    assert re.search(r"tok/s.*tokens.* cached", page.texts(".statistics")[0])


def test_tags_from_the_model_and_the_user_stay_text(page):
    ask(page, " ".join(TAGS))
    for tag in TAGS:
        assert all(tag in page.texts(selector)[0] for selector in (".markdown", ".bubble"))
    assert page.texts(":is(#thread, #chats) :is(script, img, b, i)") == []
    assert page.texts(".markdown a[href]") == ["good", "far"]
    assert page.run("return window.ran") is None


def test_a_reply_streams_until_it_is_stopped(page, server):
    start_endless_reply(page)
    so_far = page.texts(".markdown")[0]
    page.until(lambda: len(page.texts(".markdown")[0]) > len(so_far))
    page.find("#prompt").send_keys(ESCAPE)
    assert "Stopped" in page.find(FINISHED).text
    assert page.texts(".markdown")[0].startswith(so_far.strip())
    metrics = {"url": server.url + "/metrics", "headers": {"x-api-key": KEY}, "timeout": TIMEOUT_SECONDS}
    page.until(lambda: "\ntandem_requests_running 0" in requests.get(**metrics).text)


def test_edits_and_regenerations_are_versions_that_outlive_a_reload(page):
    ask(page, "First")
    ask(page, "Second")
    assert page.run("return sent.at(-1).messages[1].reasoning_content").strip() == REASONING
    page.find('[aria-label="Regenerate"]').click()
    assert page.find(FINISHED + " .versions").text == "2/2"
    page.find('[aria-label="Edit"]').click()
    page.find(".editor textarea").send_keys(" thoughts", ENTER)
    page.until(lambda: page.texts(".bubble") == ["First", "Second thoughts"] and len(page.texts(FINISHED)) == 2)
    page.driver.refresh()
    page.find('.user [aria-label="Earlier version"]').click()
    assert page.texts(".bubble") == ["First", "Second"]
    page.find("#new-chat").click()
    assert (page.texts(".message"), page.texts("#chats li")) == ([], ["First"])


def test_settings_reach_the_request(page):
    page.find("#open-settings").click()
    page.find('[name="system"]').send_keys("Be brief.")
    page.find('[name="max_tokens"]').send_keys("3", ENTER)
    ask(page, "Hello")
    assert page.run("return sent[0].messages[0]") == {"role": "system", "content": "Be brief."}
    assert {"Cut off at the token limit", "3 tokens"} <= set(page.texts(".statistics span"))


def test_a_pasted_picture_is_sent_only_to_a_server_that_sees(page):
    page.run(PASTE_PICTURE)
    assert "--vision" in page.find("#notice").text
    page.run(WATCH, {"vision": True, "model": "seer"})
    page.until(lambda: page.texts("#state span") == ["seer"])
    page.run(PASTE_PICTURE)
    page.find("#attached img")
    ask(page, "What is this?")
    assert page.run("return sent[0].messages[0].content[0].image_url.url").startswith("data:image/png;base64,")
    assert "The request failed" in page.find(".reply .error").text  # This server does not see after all.


def test_the_monitor_follows_a_running_request(page):
    start_endless_reply(page)
    page.find('nav [href="#monitor"]').click()
    page.until(lambda: page.texts(".request .phase") == ["Writing"])
    page.until(lambda: page.texts("#plots strong")[0] not in ("0", "\N{EN DASH}"))
    page.until(lambda: "L" in page.run("return document.querySelector('#plots .line').getAttribute('d')"))
    assert page.texts("#devices h2")[1].startswith("Rank 0")
    page.until(lambda: re.search(r"Steps[1-9]", page.texts("#devices .legend")[1]))


def test_the_monitor_lists_finished_requests(page, server):
    def ask(question):
        messages = [{"role": "system", "content": "Be brief. " * 20}, {"role": "user", "content": question}]
        url, body = server.url + "/v1/chat/completions", {"messages": messages, "max_tokens": 1}
        return requests.post(url, json=body, headers={"x-api-key": KEY}, timeout=60).json()["usage"]

    ask("Hello")
    usage = ask("Good day. " * 20)
    page.find('nav [href="#monitor"]').click()
    share = usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
    page.until(lambda: page.texts(".finished .share")[:1] == [f"{share:.0%} of {usage['prompt_tokens']} cached"])
    assert re.fullmatch(r"New or changed from token \d+, in message 2", page.texts(".finished .miss")[0])


def test_connect_fills_in_this_server(page, server):
    page.find('nav [href="#connect"]').click()
    page.until(lambda: "Codex" in page.texts("#clients button"))
    for button in page.driver.find_elements("css selector", "#clients button"):
        button.click()
        assert server.url in page.texts("#client pre")[0]
        assert "TANDEM_API_KEY" in page.texts("#client pre")[0]
        if button.text == "Codex":
            assert 'model="talker"' in page.texts("#client pre")[0]
            assert f"model_context_window={CONTEXT}" in page.texts("#client pre")[0]


def test_it_fits_a_phone_and_has_two_themes(page):
    screen = {"width": 360, "height": 720, "deviceScaleFactor": 1, "mobile": False}
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    ask(page, "Hello")
    overflows = "return [...document.querySelectorAll('html, .page, #scroller')].some((n) => n.scrollWidth > 360)"
    for view in ("monitor", "connect", "chat"):
        page.find(f'nav [href="#{view}"]').click()
        page.find(f'[data-view="{view}"]')
        assert not page.run(overflows)
    background = "return getComputedStyle(document.body).backgroundColor"
    before = page.run(background)
    page.find("#theme").click()
    assert page.run(background) != before
