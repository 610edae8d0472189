// The Connect view: each client's settings for this server. The coding agents' come from the server itself.
import { hasKey, request } from "./api.js";
import { byId, h } from "./dom.js";
import { codeBlock } from "./markdown.js";

const quoted = JSON.stringify;
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const lines = (...list) => list.filter((line) => line !== false).join("\n");

/** Each returns the code, its language, where it goes, and a note. The key is named, never shown. */
const CLIENTS = {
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

let clients = {};
let chosen = null;
let server = null;

function draw() {
  chosen ??= Object.keys(clients)[0];
  const choose = (name) => {
    chosen = name;
    for (const button of byId("clients").children) button.setAttribute("aria-pressed", button.textContent === chosen);
    const [code, language, place, note] = clients[chosen](server);
    const notes = [server.keyed && "Set TANDEM_API_KEY to this server's key first.", note].filter(Boolean);
    byId("client").replaceChildren(codeBlock(code, language, place), h("p", { class: "lead" }, notes.join(" ")));
  };
  const button = (name) => h("button", { class: "plain", onclick: () => choose(name) }, name);
  byId("clients").replaceChildren(...Object.keys(clients).map(button));
  choose(chosen);
}

async function agentsAt(url) {
  const response = await request("agents", { method: "POST", body: quoted({ url }) });
  const entry = ({ name, title, script }) => {
    const note = `Where Tandem is installed, "tandem launch ${name} --url ${url}" does the same.`;
    return [title, () => [script.trimEnd(), "bash", "Terminal", note]];
  };
  return Object.fromEntries((await response.json()).agents.map(entry));
}

export async function updateConnect(status) {
  const now = {
    url: new URL(".", location).href.slice(0, -1),
    model: status.model,
    window: status.memory.max_context,
    keyed: hasKey(),
    shellKey: hasKey() ? '"$TANDEM_API_KEY"' : "none",
  };
  if (quoted(now) === quoted(server)) return;
  clients = { ...(await agentsAt(now.url)), ...CLIENTS };
  server = now;
  draw();
}
