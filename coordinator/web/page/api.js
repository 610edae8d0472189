// Requests to the server. Addresses are relative, so the panel also works behind a proxy's path prefix.
import { byId } from "./dom.js";
import { keep, recall } from "./storage.js";

let key = recall("key", "sessionStorage") ?? recall("key") ?? "";
let asking = null;

export const hasKey = () => key !== "";

/** All requests that were refused wait for one dialog. */
function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-error").hidden = !hasKey();
    dialog.onclose = () => {
      key = byId("key").value.trim().replace(/[^ -~]/g, "");
      keep("key", key, "sessionStorage");
      keep("key", byId("remember-key").checked ? key : null);
      asking = null;
      resolve();
    };
    dialog.showModal();
    byId("key").select();
  });
  return asking;
}

/** Throws an Error in the server's words, with the HTTP `status`. */
export async function request(path, options = {}) {
  for (;;) {
    const sent = key;
    const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(path, { ...options, headers, cache: "no-store" });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      const message = body?.error?.message ?? `the server answered ${response.status}`;
      throw Object.assign(new Error(message), { status: response.status });
    }
    if (sent === key) await askForKey();
  }
}

/** Yields the chunks of a chat completion. */
export async function* streamChat(body, signal) {
  const options = { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal };
  const response = await request("v1/chat/completions", options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the connection closed before the reply ended");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

/** Prometheus text, as numbers by name with its labels. */
export async function readMetrics(path) {
  const lines = (await (await request(path)).text()).split("\n").filter((line) => line && !line.startsWith("#"));
  const split = (line, at) => [line.slice(0, at), Number(line.slice(at))];
  return Object.fromEntries(lines.map((line) => split(line, line.lastIndexOf(" "))));
}
