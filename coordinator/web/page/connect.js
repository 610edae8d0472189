// The Connect view: the settings of docs/clients.md, filled in for this server.
import { hasKey } from "./api.js";
import { byId, h } from "./dom.js";
import { codeBlock } from "./markdown.js";

const TIMEOUT_MS = 1_800_000;
const quoted = JSON.stringify;
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const lines = (...list) => list.filter((line) => line !== false).join("\n");

/** Each returns the code, its language, where it goes, and a note. The key is named, never shown. */
const CLIENTS = {
  "Claude Code": ({ url, model, shellKey }) => [
    lines(
      `export ANTHROPIC_BASE_URL=${shellWord(url)}`,
      `export ANTHROPIC_AUTH_TOKEN=${shellKey}`,
      `export ANTHROPIC_MODEL=${shellWord(model)}`,
      `export API_TIMEOUT_MS=${TIMEOUT_MS}`,
      `export CLAUDE_STREAM_IDLE_TIMEOUT_MS=${TIMEOUT_MS}`,
      "claude",
    ),
    "bash",
    "Terminal",
    "The long timeouts leave time to read a large prompt. Its web search needs Anthropic's servers, and fails here.",
  ],
  Codex: ({ url, model, window, keyed }) => [
    lines(
      `model = ${quoted(model)}`,
      'model_provider = "tandem"',
      `model_context_window = ${window}`,
      "",
      "[model_providers.tandem]",
      'name = "Tandem"',
      `base_url = "${url}/v1"`,
      'wire_api = "responses"',
      `stream_idle_timeout_ms = ${TIMEOUT_MS}`,
      keyed && 'env_key = "TANDEM_API_KEY"',
    ),
    "toml",
    "~/.codex/config.toml",
    "Codex treats a reply that reaches its output limit as an error, so leave --default-max-tokens unset.",
  ],
  opencode: ({ url, model, window, keyed }) => {
    const tandem = {
      npm: "@ai-sdk/openai-compatible",
      options: { baseURL: `${url}/v1`, apiKey: keyed ? "{env:TANDEM_API_KEY}" : "none" },
      models: { [model]: { limit: { context: window, output: Math.min(32_000, Math.floor(window / 4)) } } },
    };
    return [quoted({ provider: { tandem } }, null, 2), "json", "opencode.json", "Then choose the model with /models."];
  },
  "Open WebUI": ({ url, shellKey }) => [
    lines(
      `export OPENAI_API_BASE_URL=${shellWord(`${url}/v1`)}`,
      `export OPENAI_API_KEY=${shellKey}`,
      "open-webui serve --port 3000",
    ),
    "bash",
    "Terminal",
    "Its server makes the requests, so Tandem needs no --cors.",
  ],
  Python: ({ url, model, keyed }) => [
    lines(
      keyed && "import os\n",
      "from openai import OpenAI",
      "",
      `client = OpenAI(base_url="${url}/v1", api_key=${keyed ? 'os.environ["TANDEM_API_KEY"]' : '"none"'})`,
      "reply = client.chat.completions.create(",
      `    model=${quoted(model)},`,
      '    messages=[{"role": "user", "content": "Hello"}],',
      ")",
      "print(reply.choices[0].message.content)",
    ),
    "python",
    "hello.py",
    "It needs the openai package.",
  ],
  curl: ({ url, keyed }) => [
    lines(
      `curl ${shellWord(`${url}/v1/chat/completions`)} \\`,
      keyed && '  -H "Authorization: Bearer $TANDEM_API_KEY" \\',
      "  -H 'Content-Type: application/json' \\",
      `  -d '{"messages": [{"role": "user", "content": "Hello"}]}'`,
    ),
    "bash",
    "Terminal",
    'Add "stream": true to get the reply as it is written.',
  ],
};

let chosen = Object.keys(CLIENTS)[0];
let server = null;

function draw() {
  for (const button of byId("clients").children) button.setAttribute("aria-pressed", button.textContent === chosen);
  if (!server) return;
  const [code, language, place, note] = CLIENTS[chosen](server);
  const notes = [server.keyed && "Set TANDEM_API_KEY to this server's key first.", note].filter(Boolean);
  byId("client").replaceChildren(codeBlock(code, language, place), h("p", { class: "lead" }, notes.join(" ")));
}

export function startConnect() {
  const choose = (name) => {
    chosen = name;
    draw();
  };
  const button = (name) => h("button", { class: "plain", onclick: () => choose(name) }, name);
  byId("clients").append(...Object.keys(CLIENTS).map(button));
  draw();
}

export function updateConnect(status) {
  const now = {
    url: new URL(".", location).href.slice(0, -1),
    model: status.model,
    window: status.memory.max_context,
    keyed: hasKey(),
    shellKey: hasKey() ? '"$TANDEM_API_KEY"' : "none",
  };
  if (quoted(now) === quoted(server)) return;
  server = now;
  draw();
}
