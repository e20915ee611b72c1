// Calls to the admin API, and the prompt for its token.

import { byId, write } from "./view.js";

const KEY = "herdgate-token";
const form = byId("sign-in");

// A browser may forbid storage. The token then lasts until the page is reloaded.
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem(KEY));

export const isLocked = () => !form.hidden;

export function whenUnlocked(resume) {
  form.onsubmit = (event) => {
    event.preventDefault();
    token = form.elements.token.value.trim();
    stored((storage) => storage.setItem(KEY, token));
    form.reset();
    form.hidden = true;
    resume();
  };
}

function lock() {
  write("sign-in-error", token ? "The node refused that token." : "");
  token = null;
  stored((storage) => storage.removeItem(KEY));
  document.querySelector("main").hidden = true;
  form.hidden = false;
  form.elements.token.focus();
}

/** A GET, or a POST when there is a body. Paths are relative, so the page also works under a prefix. */
export async function call(path, body) {
  const sent = token;
  // A header is a string of bytes.
  const headers = sent ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(sent))}` } : {};
  const request = body
    ? { method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body) }
    : { headers };
  const response = await fetch(path, { ...request, signal: AbortSignal.timeout(body ? 60_000 : 15_000) }).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (response.status === 401 && sent === token && !isLocked()) lock();
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Error(answer?.error ?? `Unexpected answer with status ${response.status}.`);
  return answer;
}
