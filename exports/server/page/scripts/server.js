// Talks to the server, and asks for its key. Addresses are relative, so the app may be mounted anywhere.
import { byId } from "./dom.js";

const STORED = `mltk key for ${location.pathname}`; // Kept until the tab is closed.
let key = sessionStorage.getItem(STORED) ?? "";

export const hasKey = () => key !== "";

export const keyHeaders = () => (key ? { Authorization: `Bearer ${key}` } : {});

export const routeOf = (model, action) => `models/${encodeURIComponent(model.name)}/${action}`;

// A request that got no answer. A fault in one cell also has `field`, `row` and `problem`.
class Failure extends Error {
  constructor(message, details = {}) {
    super(message);
    Object.assign(this, details);
  }
}

// Returns a response whose body has arrived whole, or throws a Failure. With a `body`, it posts.
export async function request(path, { body, signal } = {}) {
  const headers = { Accept: "application/json" };
  // A header takes one character for each byte.
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  let response;
  try {
    const arriving = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, signal });
    response = new Response(await arriving.arrayBuffer(), arriving);
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Failure("The server could not be reached, or the connection was lost. Check that it is running, and try again.");
  }
  const { ok, status } = response;
  if (status === 401) throw askForKey();
  if (ok) {
    byId("unlock").hidden = true;
    return response;
  }
  const { error, ...place } = await response.json().catch(() => ({})); // A proxy's errors are HTML.
  throw new Failure(error ?? `The server answered with the status ${status}. Try again.`, { ...place, status });
}

// Returns the JSON that a model's route answers. A server that refuses a large body may close the connection unheard.
export async function post(model, path, body, signal) {
  const megabytes = new Blob([body]).size / 2 ** 20;
  if (megabytes > model.max_body) {
    throw new Failure(`This is ${Math.ceil(megabytes)} MB to send, and the server takes ${model.max_body} MB at a time.`, { status: 413 });
  }
  return (await request(path, { body, signal })).json();
}

function askForKey() {
  byId("unlock").hidden = false;
  byId("why").textContent = key ? "The server refused that key." : "This server needs a key.";
  byId("why").className = key ? "error" : "quiet";
  byId("key").ariaInvalid = hasKey();
  byId("key").focus();
  return new Failure("Enter the API key above, and try again.", { status: 401 });
}

export function onKeyEntered(then) {
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    sessionStorage.setItem(STORED, key);
    then();
  };
}
