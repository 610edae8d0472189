// The Chat view: the list of conversations, the open one, and the reply that is being written.
import { streamChat } from "./api.js";
import { allowPictures, focusComposer, notify, showBusy, startComposer } from "./composer.js";
import { append, choose, newChat, shownPath, toMessages, versionsOf } from "./conversation.js";
import { byId, h, iconButton } from "./dom.js";
import { count, plural } from "./format.js";
import { replyMessage, userMessage } from "./message.js";
import { requestFor, startSettings } from "./settings.js";
import { deleteChat, keep, loadChat, loadChats, recall, saveChat } from "./storage.js";

const REDRAW_MS = 50;
const SAVE_MS = 3000;
const scroller = byId("scroller");

const chats = new Map();
let open = newChat();
/** By chat id: the reply's node, its AbortController, and the `redraw` of its element. */
const writing = new Map();

const cannotKeep = (error) => notify(`This browser could not keep the conversation: ${error?.message}`);

function save(chat) {
  chat.updated = Date.now();
  if (chats.has(chat.id)) saveChat(chat).catch(cannotKeep);
}

/** Follows what `change` adds, unless the reader has scrolled away from the end. */
function following(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function messageElement(node) {
  const whenIdle = (action) => (argument) =>
    writing.has(open.id) ? notify("Stop the reply first, or wait for its end.") : action(argument);
  const actions = {
    versions: versionsOf(open, node),
    show: whenIdle((version) => {
      choose(open, version);
      save(open);
      drawThread();
    }),
    edit: whenIdle((content) => reply(append(open, node.parent, { role: "user", content, pictures: node.pictures }))),
    regenerate: whenIdle(() => reply(open.nodes[node.parent])),
  };
  if (node.role === "user") return userMessage(node, actions);
  const { element, redraw } = replyMessage(node, actions);
  const live = writing.get(open.id)?.node === node;
  if (live) writing.get(open.id).redraw = redraw;
  redraw(live);
  return element;
}

function drawThread() {
  const path = shownPath(open);
  byId("welcome").hidden = path.length > 0;
  byId("thread").replaceChildren(...path.map(messageElement));
  showBusy(writing.has(open.id));
}

function drawList() {
  const item = (chat) =>
    h(
      "li",
      { "aria-current": chat.id === open.id && "true" },
      h("button", { onclick: () => reopen(chat) }, chat.title),
      iconButton("trash", `Delete ${chat.title}`, () => remove(chat)),
    );
  byId("chats").replaceChildren(...[...chats.values()].sort((a, b) => b.updated - a.updated).map(item));
}

function show(chat) {
  open = chat;
  keep("open", chat.id, "sessionStorage");
  byId("sidebar").classList.remove("open");
  drawList();
  drawThread();
  scroller.scrollTop = scroller.scrollHeight;
  focusComposer();
}

/** Another tab may have added to it. */
async function reopen(chat) {
  const stored = await loadChat(chat.id).catch(() => null);
  if (stored?.updated > chat.updated && !writing.has(chat.id)) chats.set(chat.id, stored);
  show(chats.get(chat.id));
}

function remove(chat) {
  if (!confirm(`Delete "${chat.title}"?`)) return;
  chats.delete(chat.id);
  writing.get(chat.id)?.controller.abort();
  deleteChat(chat.id).catch(cannotKeep);
  show(chat.id === open.id ? newChat() : open);
}

function explain(error) {
  if (error instanceof TypeError) return "The server cannot be reached.";
  if (error.status === 403) return "Open the panel by the server's IP address, or start the server with --api-key.";
  return `The request failed: ${error.message}`;
}

async function receive(body, node, signal, changed) {
  let firstThought;
  for await (const chunk of streamChat(body, signal)) {
    const { delta, finish_reason: ending } = chunk.choices[0] ?? {};
    if (delta?.reasoning_content) {
      node.reasoning += delta.reasoning_content;
      node.thinkingSeconds = (performance.now() - (firstThought ??= performance.now())) / 1000;
    }
    node.content += delta?.content ?? "";
    node.ending = ending ?? node.ending;
    node.timings = chunk.timings ?? node.timings;
    node.windowed ||= chunk.kvmem?.windowed;
    changed();
  }
}

async function reply(question) {
  const chat = open;
  const blank = { role: "assistant", content: "", reasoning: "", thinkingSeconds: 0, ending: "stopped" };
  const node = append(chat, question.id, blank);
  const job = { node, controller: new AbortController(), redraw: null };
  writing.set(chat.id, job);
  chats.set(chat.id, chat);
  save(chat);
  show(chat);

  let timer = 0;
  const draw = () => {
    timer = 0;
    following(() => job.redraw(true));
    if (Date.now() - chat.updated > SAVE_MS) save(chat);
  };
  try {
    const body = requestFor(toMessages(shownPath(chat)));
    await receive(body, node, job.controller.signal, () => (timer ||= setTimeout(draw, REDRAW_MS)));
  } catch (error) {
    if (!job.controller.signal.aborted) Object.assign(node, { error: explain(error), ending: "failed" });
  }
  clearTimeout(timer);
  writing.delete(chat.id);
  save(chat);
  following(() => job.redraw(false));
  showBusy(writing.has(open.id));
}

function send(content, pictures) {
  open.title ||= [...content.trim()].slice(0, 80).join("") || "Picture";
  reply(append(open, shownPath(open).at(-1)?.id ?? 0, { role: "user", content, pictures }));
}

export function updateChat(status) {
  allowPictures(Boolean(status.vision));
  byId("welcome-model").textContent = status.model;
  byId("welcome-facts").textContent =
    `${plural(status.memory.ranks.length, "rank")} · a window of ${count(status.memory.max_context)} tokens`;
}

export async function startChat() {
  startSettings();
  startComposer(send);
  const stop = () => writing.get(open.id)?.controller.abort();
  byId("stop").onclick = () => {
    stop();
    focusComposer();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing || event.target.closest("dialog, .editor")) return;
    if (byId("sidebar").classList.contains("open")) byId("sidebar").classList.remove("open");
    else if (scroller.offsetParent) stop();
  });
  byId("new-chat").onclick = () => show(newChat());
  byId("show-chats").onclick = () => {
    byId("sidebar").classList.add("open");
    byId("new-chat").focus();
  };
  scroller.parentNode.onclick = (event) => {
    if (event.target === event.currentTarget) byId("sidebar").classList.remove("open"); // The shade beside it.
  };
  for (const starter of byId("starters").children) starter.onclick = () => send(starter.textContent, []);

  for (const chat of await loadChats().catch((error) => cannotKeep(error) ?? [])) chats.set(chat.id, chat);
  show(chats.get(recall("open", "sessionStorage")) ?? open);
}
