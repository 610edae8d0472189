// The chat's system prompt and sampling. What is left empty is the server's to choose.
import { byId } from "./dom.js";
import { keep, recall } from "./storage.js";

const form = byId("settings");
let saved = recall("settings") ?? {};

export function startSettings() {
  byId("open-settings").onclick = () => {
    for (const field of form.querySelectorAll("[name]")) field.value = saved[field.name] ?? "";
    byId("settings-dialog").showModal();
  };
  form.onsubmit = () => {
    saved = Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ""));
    keep("settings", saved);
  };
  byId("thinking").value = recall("thinking") ?? "";
  byId("thinking").onchange = (event) => keep("thinking", event.target.value);
}

export function requestFor(messages) {
  const { system, ...numbers } = saved;
  const effort = byId("thinking").value;
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    ...Object.fromEntries(Object.entries(numbers).map(([name, value]) => [name, Number(value)])),
    ...(effort && { reasoning_effort: effort }),
  };
}
