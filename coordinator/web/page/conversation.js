// A conversation is a tree, so that editing and regenerating lose nothing. `nodes[0]` is the root; a node names its
// `parent`, and the child that is shown as `next`.

export const newChat = () => ({
  id: `${Date.now()}-${Math.random().toString(36).slice(2)}`,
  title: "",
  updated: 0,
  nodes: [{ id: 0, next: null }],
});

export function append(chat, parent, message) {
  const node = { ...message, id: chat.nodes.length, parent, next: null };
  chat.nodes.push(node);
  choose(chat, node);
  return node;
}

export function choose(chat, node) {
  chat.nodes[node.parent].next = node.id;
}

export function shownPath(chat) {
  const path = [];
  for (let id = chat.nodes[0].next; id !== null; id = chat.nodes[id].next) path.push(chat.nodes[id]);
  return path;
}

export const versionsOf = (chat, node) => chat.nodes.filter((other) => other.parent === node.parent);

/** Reasoning goes back as it came, which lets the server reuse its cache. Replies that are empty are left out. */
export function toMessages(path) {
  const picture = (url) => ({ type: "image_url", image_url: { url } });
  return path
    .filter((node) => node.role === "user" || node.content)
    .map(({ role, content, reasoning, pictures }) => ({
      role,
      content: pictures?.length ? [...pictures.map(picture), { type: "text", text: content }] : content,
      ...(reasoning && { reasoning_content: reasoning }),
    }));
}
