// The box in which a message is written, with its pictures.
import { byId, fit, h, iconButton } from "./dom.js";
import { sendsMessage } from "./message.js";

const prompt = byId("prompt");
let pictures = [];
let seesPictures = false;

/** An empty text takes the notice away. */
export function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

export function allowPictures(allowed) {
  seesPictures = allowed;
}

/** On a phone, focus would cover the conversation with the keyboard. */
export function focusComposer() {
  if (!matchMedia("(pointer: coarse)").matches) prompt.focus();
}

export function showBusy(busy) {
  byId("send").hidden = busy;
  byId("stop").hidden = !busy;
}

function setPictures(urls) {
  pictures = urls;
  const thumbnail = (src, at) =>
    h(
      "span",
      {},
      h("img", { src, alt: "Attached picture" }),
      iconButton("close", "Remove the picture", () => setPictures(pictures.filter((_, other) => other !== at))),
    );
  byId("attached").replaceChildren(...pictures.map(thumbnail));
}

async function attach(files) {
  if (!seesPictures) return notify("This server cannot see pictures. Start it with --vision.");
  notify("");
  for (const file of files) {
    if (!byId("files").accept.split(",").includes(file.type)) {
      notify(`${file.name} is not a PNG, JPEG, WebP or GIF picture.`);
      continue;
    }
    const reader = new FileReader();
    await new Promise((resolve) => Object.assign(reader, { onloadend: resolve }).readAsDataURL(file));
    if (reader.error) notify(`${file.name} could not be read.`);
    else setPictures([...pictures, reader.result]);
  }
}

/** `send` takes the text and the pictures. */
export function startComposer(send) {
  const form = byId("composer");
  form.onsubmit = (event) => {
    event.preventDefault();
    if (byId("send").hidden || !(prompt.value.trim() || pictures.length)) return;
    notify("");
    send(prompt.value, pictures);
    prompt.value = "";
    fit(prompt);
    setPictures([]);
    focusComposer();
  };
  prompt.oninput = () => fit(prompt);
  prompt.onkeydown = (event) => {
    if (sendsMessage(event)) form.requestSubmit();
  };
  prompt.onpaste = (event) => {
    // Office programs put a picture of the text beside the text.
    if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/rtf")) return;
    event.preventDefault();
    attach([...event.clipboardData.files]);
  };
  const view = form.parentNode;
  view.ondragover = (event) => event.preventDefault();
  view.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  };
  byId("attach").onclick = () => (seesPictures ? byId("files").click() : attach([]));
  byId("files").onchange = (event) => {
    attach([...event.target.files]);
    event.target.value = "";
  };
}
