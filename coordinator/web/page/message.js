// How one message looks.
import { copyButton, fit, h, iconButton } from "./dom.js";
import { count, duration, percent, plural, rate } from "./format.js";
import { drawMarkdown } from "./markdown.js";

function versionPicker(node, { versions, show }) {
  if (versions.length < 2) return null;
  const at = versions.indexOf(node);
  return h(
    "span",
    { class: "versions" },
    iconButton("back", "Earlier version", () => show(versions[at - 1]), at === 0),
    `${at + 1}/${versions.length}`,
    iconButton("forward", "Later version", () => show(versions[at + 1]), at === versions.length - 1),
  );
}

function editor(node, cancel, submit) {
  const area = h("textarea", { "aria-label": "Edit the message", oninput: () => fit(area) }, node.content);
  const send = () => (area.value.trim() || node.pictures.length) && submit(area.value);
  area.onkeydown = (event) => {
    if (event.key === "Escape") cancel();
    if (sendsMessage(event)) send();
  };
  const buttons = [
    h("button", { class: "plain", onclick: cancel }, "Cancel"),
    h("button", { class: "primary", onclick: send }, "Send"),
  ];
  return h("div", { class: "editor" }, area, h("footer", {}, buttons));
}

/** Whether a key press sends; if so it types nothing. On a touch keyboard, Enter only breaks the line. */
export function sendsMessage(event) {
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || composing || matchMedia("(pointer: coarse)").matches) return false;
  event.preventDefault();
  return true;
}

/** `actions` has the node's `versions`, and the functions `show`, `edit` and `regenerate`. */
export function userMessage(node, actions) {
  const article = h("article", { class: "message user" });
  const startEditing = () => {
    const cancel = () => {
      article.replaceChildren(...parts);
      editButton.focus();
    };
    article.replaceChildren(editor(node, cancel, actions.edit));
    const area = article.querySelector("textarea");
    fit(area);
    area.focus();
    area.selectionStart = area.value.length;
  };
  const editButton = iconButton("edit", "Edit", startEditing);
  const parts = [
    h("div", { class: "pictures" }, node.pictures.map((src) => h("img", { src, alt: "Attached picture" }))),
    h("div", { class: "bubble", dir: "auto" }, node.content),
    h("footer", {}, versionPicker(node, actions), copyButton(node.content), editButton),
  ];
  article.append(...parts);
  return article;
}

function statistics({ timings, ending, windowed }) {
  const parts = [{ stopped: "Stopped", length: "Cut off at the token limit" }[ending]];
  if (timings) {
    parts.push(
      timings.predicted_per_second > 0 && `${rate(timings.predicted_per_second)} tok/s`,
      plural(timings.predicted_n, "token"),
      timings.draft_n > 0 && `${percent(timings.draft_n_accepted / timings.draft_n)} accepted`,
      `${count(timings.cache_n)} of ${count(timings.cache_n + timings.prompt_n)} cached`,
      `first token ${duration(timings.prompt_ms / 1000)}`,
      windowed && "saw part of the context (--kvmem)",
    );
  }
  return h("span", { class: "statistics" }, parts.filter(Boolean).map((part) => h("span", {}, part)));
}

/** Returns the element, and `redraw(live)` for when the node has grown or ended. */
export function replyMessage(node, actions) {
  const summary = h("summary");
  const thoughts = h("div");
  const reasoning = h("details", { class: "reasoning" }, summary, thoughts);
  const body = h("div", { class: "markdown", dir: "auto" });
  const ending = h("div");
  const element = h("article", { class: "message reply" }, reasoning, body, ending);
  const redraw = (live) => {
    const thinking = live && !node.content;
    element.setAttribute("aria-busy", live);
    reasoning.hidden = !node.reasoning.trim();
    reasoning.classList.toggle("live", thinking);
    summary.textContent = thinking ? "Thinking" : `Thought for ${duration(node.thinkingSeconds)}`;
    if (thoughts.textContent !== node.reasoning.trim()) thoughts.textContent = node.reasoning.trim();
    drawMarkdown(body, node.content);
    if (live) return ending.classList.toggle("waiting", thinking && reasoning.hidden);
    ending.className = "";
    ending.replaceChildren(
      node.error ? h("p", { class: "error", role: "alert" }, node.error) : "",
      h(
        "footer",
        {},
        versionPicker(node, actions),
        copyButton(node.content),
        iconButton("redo", "Regenerate", actions.regenerate),
        statistics(node),
      ),
    );
  };
  return { element, redraw };
}
