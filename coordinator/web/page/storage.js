// What the panel keeps in the browser. The names and the database carry the format's version.

const PREFIX = "tandem.v1.";

/** `area` is "localStorage" or "sessionStorage". A browser may forbid either, and the panel then forgets. */
export function recall(name, area = "localStorage") {
  try {
    return JSON.parse(window[area].getItem(PREFIX + name));
  } catch {
    return null;
  }
}

export function keep(name, value, area = "localStorage") {
  try {
    window[area].setItem(PREFIX + name, JSON.stringify(value));
  } catch (error) {
    console.warn(`Could not keep ${name}`, error);
  }
}

let database;

async function withChats(mode, act) {
  database ??= new Promise((resolve, reject) => {
    const opening = indexedDB.open("tandem", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("chats", { keyPath: "id" });
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  const transaction = (await database).transaction("chats", mode);
  const request = act(transaction.objectStore("chats"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const loadChats = () => withChats("readonly", (store) => store.getAll());
export const loadChat = (id) => withChats("readonly", (store) => store.get(id));
export const saveChat = (chat) => withChats("readwrite", (store) => store.put(chat));
export const deleteChat = (id) => withChats("readwrite", (store) => store.delete(id));
