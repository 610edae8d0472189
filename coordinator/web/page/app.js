// Starts the views, and feeds them the server's state once a second.
import { readMetrics, request } from "./api.js";
import { startChat, updateChat } from "./chat.js";
import { updateConnect } from "./connect.js";
import { byId } from "./dom.js";
import { updateMonitor } from "./monitor.js";
import { keep, recall } from "./storage.js";

const POLL_MS = 1000;

function showView() {
  const views = [...document.querySelectorAll("[data-view]")];
  const shown = views.find((view) => `#${view.dataset.view}` === location.hash) ?? views[0];
  for (const view of views) view.hidden = view !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${shown.dataset.view}` && "page");
  }
}

/** Follows the system until the button says otherwise, and again once the button agrees with the system. */
function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const ofSystem = () => (system.matches ? "dark" : "light");
  system.onchange = () => (root.dataset.theme = recall("theme") ?? ofSystem());
  system.onchange();
  byId("theme").onclick = () => {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    keep("theme", root.dataset.theme === ofSystem() ? null : root.dataset.theme);
  };
}

function showState(kind, text) {
  const state = byId("state");
  if (state.title === text) return;
  Object.assign(state, { className: kind, title: text });
  state.lastChild.textContent = text;
}

async function takeSample() {
  const status = await (await request("status")).json();
  const ofRank = ({ rank }) => readMetrics(`ranks/${rank}/metrics`).catch(() => null);
  const time = performance.now();
  const [metrics, ...ranks] = await Promise.all([readMetrics("metrics"), ...status.workers.map(ofRank)]);
  return { time, status, metrics, ranks };
}

async function poll() {
  let sample;
  try {
    sample = await takeSample();
  } catch (error) {
    return error.status === 503 ? showState("waiting", "Loading the model") : showState("down", "Not reachable");
  }
  if (sample.status.recovering) showState("waiting", "Restarting the workers");
  else if (sample.status.sleeping) showState("waiting", `${sample.status.model} (asleep)`);
  else showState("ready", sample.status.model);
  updateChat(sample.status);
  updateMonitor(sample);
  await updateConnect(sample.status);
}

startTheme();
addEventListener("hashchange", showView);
showView();
await startChat();
for (;;) {
  if (!document.hidden) await poll().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
