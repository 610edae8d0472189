// The Monitor view. Rates are differences between samples of the server's counters.
import { byId, h } from "./dom.js";
import { bytes, count, duration, percent, plural, rate } from "./format.js";
import { plot } from "./plot.js";

/** A prefill is counted a chunk at a time, so rates are taken over a few samples. */
const RATE_SAMPLES = 3;
/** A prompt of which less was cached counts as a miss. */
const HIT_SHARE = 0.9;

const decode = plot({ title: "Decode", unit: "tok/s", format: rate });
const prefill = plot({ title: "Prefill", unit: "tok/s", format: rate });
const firstToken = plot({ title: "First token", format: duration, dots: true });
const acceptance = plot({ title: "Drafts accepted", format: percent, top: 1, dots: true });
const TIERS = ["Requests", "Device cache", "Host cache", "Disk cache"];
const memory = plot({ title: "KV memory", unit: "in use", format: percent, top: 1, series: TIERS });
const ranks = [];
let recent = [];

byId("plots").append(decode.element, prefill.element, firstToken.element, acceptance.element);
byId("devices").append(memory.element);

function drawFacts(status) {
  const facts = {
    Model: status.model,
    Window: plural(status.memory.max_context, "token"),
    "KV pool": plural(status.memory.kv_capacity, "token"),
    Link: status.memory.ranks.length > 1 ? status.collective : "one rank",
    Version: status.version,
  };
  const fact = ([term, text]) => h("div", {}, h("dt", {}, term), h("dd", {}, text));
  const elements = Object.entries(facts).map(fact);
  if (byId("facts").textContent !== Object.entries(facts).flat().join("")) byId("facts").replaceChildren(...elements);
}

function drawMemory({ time, status, metrics }) {
  const tier = (name, label, capacity) => {
    const held = metrics[`tandem_prefix_cache_bytes{tier="${label}"}`];
    return capacity > 0 ? [held / capacity, [name, `${bytes(held)} of ${bytes(capacity)}`]] : [NaN, [name, "off"]];
  };
  const used = metrics.tandem_kv_usage_ratio;
  const rows = [
    [used, [TIERS[0], plural(used * status.memory.kv_capacity, "token")]],
    ...["gpu", "host", "disk"].map((label, at) => tier(TIERS[at + 1], label, status.memory.cache_bytes[label])),
  ];
  const paged = metrics.tandem_kvmem_bytes > 0 && ["Paged by --kvmem", bytes(metrics.tandem_kvmem_bytes)];
  memory.add(time, rows.map(([share]) => share), [...rows.map(([, note]) => note), paged]);
}

/** The sum over a metric's labels, or NaN if it is absent. */
function total(metrics, name) {
  const values = Object.entries(metrics ?? {}).filter(([key]) => key.split("{")[0] === name);
  return values.length ? values.reduce((sum, [, value]) => sum + value, 0) : NaN;
}

/** NaN where a counter has started again. */
function growth(before, after, name) {
  const change = total(after, name) - total(before, name);
  return change >= 0 ? change : NaN;
}

function drawRank(rank, earlier, sample) {
  const plan = sample.status.memory.ranks[rank];
  if (!ranks[rank]) {
    ranks[rank] = plot({ title: `Rank ${rank} · ${plan.device}`, unit: "busy", format: percent, top: 1 });
    byId("devices").append(ranks[rank].element);
  }
  const metrics = sample.ranks[rank];
  const note = (term, name, format) => !Number.isNaN(total(metrics, name)) && [term, format(total(metrics, name))];
  const perSecond = (name) => growth(earlier.ranks[rank], metrics, name) / ((sample.time - earlier.time) / 1000);
  const steps = perSecond("tandem_worker_steps_total");
  const throttles = Object.keys(metrics ?? {}).filter((key) => key.includes("_gpu_throttled{") && metrics[key] > 0);
  const notes = [
    note("Memory", "tandem_worker_gpu_memory_used_bytes", bytes) || ["Memory", bytes(plan.used_bytes)],
    ["Steps", metrics ? `${rate(steps || 0)} a second` : "no answer"],
    note("Temperature", "tandem_worker_gpu_temperature_celsius", (value) => `${count(value)} °C`),
    note("Power", "tandem_worker_gpu_power_watts", (value) => `${count(value)} W`),
    throttles.length > 0 && ["Throttled by", throttles.map((key) => key.split('"')[1]).join(", ")],
  ];
  const utilization = total(metrics, "tandem_worker_gpu_utilization_ratio");
  const busy = Number.isNaN(utilization) ? perSecond("tandem_worker_step_seconds_sum") : utilization;
  ranks[rank].add(sample.time, [Math.min(busy, 1)], notes);
}

function drawRequests(requests) {
  const phases = { queued: "Queued", reading: "Reading", writing: "Writing", swapped: "Swapped out" };
  const row = (request) =>
    h(
      "div",
      { class: "request" },
      h("span", { class: "number" }, `#${request.id}`),
      h("span", { class: `phase ${request.phase}` }, phases[request.phase]),
      h("progress", { max: request.prompt_tokens, value: request.prompt_tokens_done, "aria-label": "Prompt read" }),
      h("span", {}, `${count(request.prompt_tokens_done)} of ${count(request.prompt_tokens)} read`),
      h("span", {}, `${count(request.cached_tokens)} cached`),
      h("span", {}, `${count(request.completion_tokens)} written`),
    );
  byId("request-count").textContent = requests.length || "";
  byId("requests").replaceChildren(...requests.map(row));
  if (!requests.length) byId("requests").append(h("p", { class: "hint" }, "None are running."));
}

/** Where a prompt left the closest one in the cache. */
function explainMiss(request) {
  if (request.cached_tokens >= HIT_SHARE * request.prompt_tokens) return "";
  if (request.shared_tokens === 0) return "Nothing like it was cached";
  const message = request.changed_message > 0 ? `, in message ${request.changed_message}` : "";
  return `New or changed from token ${count(request.shared_tokens)}${message}`;
}

function drawFinished(requests) {
  const outcomes = { stop: "Done", length: "Cut short", cancelled: "Cancelled", overloaded: "Timed out", failed: "Failed" };
  const counts = (request) => [
    h("span", { class: "miss" }, explainMiss(request)),
    h("span", { class: "share" }, `${percent(request.cached_tokens / request.prompt_tokens)} of ${count(request.prompt_tokens)} cached`),
    h("span", {}, `read in ${duration(request.prompt_ms / 1000)}`),
    h("span", {}, `${count(request.completion_tokens)} written`),
  ];
  const row = (request) =>
    h(
      "div",
      { class: "finished", title: request.id },
      h("time", {}, new Date(request.time * 1000).toLocaleTimeString("en-GB")),
      h("span", { class: `phase ${request.outcome}` }, outcomes[request.outcome]),
      request.prompt_tokens > 0 && counts(request),
    );
  // Drawing the same rows again would end a selection of their text.
  const newest = requests[0]?.id ?? "none";
  if (byId("finished").dataset.newest === newest) return;
  byId("finished").dataset.newest = newest;
  const sum = (name) => requests.reduce((tokens, request) => tokens + (request[name] ?? 0), 0);
  const prompts = sum("prompt_tokens");
  byId("cached-share").textContent = prompts > 0 ? `${percent(sum("cached_tokens") / prompts)} cached` : "";
  byId("finished").replaceChildren(...requests.map(row));
  if (!requests.length) byId("finished").append(h("p", { class: "hint" }, "None yet."));
}

/** A sample has its `time` in ms, the server's `status` and `metrics`, and the metrics of the `ranks`. */
export function updateMonitor(sample) {
  const { time, status, metrics } = sample;
  const last = recent.at(-1) ?? sample;
  const earlier = recent[0] ?? sample;
  recent = [...recent, sample].slice(-RATE_SAMPLES);
  const perSecond = (name) => growth(earlier.metrics, metrics, name) / ((time - earlier.time) / 1000);
  const ratio = (part, whole) => growth(last.metrics, metrics, part) / growth(last.metrics, metrics, whole);
  const overall = (term, part, whole, format) => [term, metrics[whole] ? format(metrics[part] / metrics[whole]) : "–"];
  const waits = ["tandem_time_to_first_token_seconds_sum", "tandem_time_to_first_token_seconds_count"];
  const drafts = ["tandem_draft_tokens_accepted_total", "tandem_draft_tokens_total"];
  const [written, read] = ["tandem_generated_tokens_total", "tandem_prompt_tokens_total"];

  drawFacts(status);
  decode.add(time, [perSecond(written)], [["Since start", plural(metrics[written], "token")]]);
  prefill.add(time, [perSecond(read)], [["Since start", plural(metrics[read], "token")]]);
  firstToken.add(time, [ratio(...waits)], [overall("Mean since start", ...waits, duration)]);
  acceptance.add(time, [ratio(...drafts)], [overall("Since start", ...drafts, percent)]);
  drawMemory(sample);
  status.memory.ranks.forEach((_, rank) => drawRank(rank, earlier, sample));
  drawRequests(status.requests);
  drawFinished(status.finished);
}
