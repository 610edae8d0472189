// Building elements. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const icon = (name) => svg("svg", {}, svg("use", { href: `#i-${name}` }));

export const iconButton = (name, label, onclick, disabled = false) =>
  h("button", { type: "button", class: "icon", title: label, "aria-label": label, onclick, disabled }, icon(name));

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes over plain HTTP from another machine has no clipboard API.
  const focused = document.activeElement;
  const area = h("textarea", { class: "offscreen" }, text);
  document.body.append(area);
  area.select();
  document.execCommand("copy");
  area.remove();
  focused.focus();
}

export function copyButton(text, label = "Copy") {
  const button = iconButton("copy", label, async () => {
    await copy(text);
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

/** Makes a text area as tall as its text. */
export function fit(area) {
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight}px`;
}
