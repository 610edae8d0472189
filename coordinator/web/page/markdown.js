// The only place where text becomes markup. All of it passes the sanitizer, which the page's policy enforces.
import DOMPurify from "./dompurify.js";
import hljs from "./highlight.js";
import { Marked } from "./marked.js";
import { copyButton, h } from "./dom.js";

const LONGEST_HIGHLIGHTED_CODE = 50_000;

const marked = new Marked({
  breaks: true,
  // With no rules for HTML, tags stay text.
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    // Loading a picture would tell its host about the conversation, so it becomes a link.
    image({ href, text }) {
      return this.link({ href, tokens: [{ type: "text", text: text || href }] });
    },
    checkbox: ({ checked }) => (checked ? "☑" : "☐"),
  },
});

const sanitize = (html) =>
  DOMPurify.sanitize(html, {
    ALLOWED_TAGS:
      "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul".split(" "),
    ALLOWED_ATTR: ["align", "class", "href", "start"],
    ADD_URI_SAFE_ATTR: ["align", "start"],
    ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
    RETURN_DOM_FRAGMENT: true,
  });

export function codeBlock(text, language, caption = language) {
  const known = hljs.getLanguage(language) && text.length <= LONGEST_HIGHLIGHTED_CODE;
  const code = known ? sanitize(hljs.highlight(text, { language }).value) : text;
  return h(
    "figure",
    { class: "code" },
    h("figcaption", {}, h("span", {}, caption), copyButton(text, "Copy the code")),
    h("pre", { tabindex: 0 }, h("code", {}, code)),
  );
}

function block(token) {
  const node = h("div", {}, sanitize(marked.parser([token])));
  for (const code of node.querySelectorAll("pre > code")) {
    const language = code.className.replace("language-", "");
    code.parentNode.replaceWith(codeBlock(code.textContent.replace(/\n$/, ""), language));
  }
  for (const link of node.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  return node;
}

const sources = new WeakMap();

/** Keeps the blocks that have not changed, so that a growing reply stays cheap to draw and can be selected. */
export function drawMarkdown(container, text) {
  const tokens = marked.lexer(text).filter((token) => token.type !== "space" && token.type !== "def");
  let kept = 0;
  while (kept < tokens.length && sources.get(container.children[kept]) === tokens[kept].raw) ++kept;
  while (container.children.length > kept) container.lastChild.remove();
  for (const token of tokens.slice(kept)) sources.set(container.appendChild(block(token)), token.raw);
}
