// The HTTP API client, with bearer token authentication.

import { $ } from "./dom.js";

// Longer than the server's own timeouts for a read and for writing a verdict to Kafka.
const TIMEOUT_MS = { GET: 25_000, POST: 90_000 };
const TOKEN_VARIABLES = { token: "COCLICK_TOKEN", "review token": "COCLICK_REVIEW_TOKEN" };
let pendingLogin = null;

export const getJson = (path, parameters = {}, signal = null) =>
  sendRequest(`${path}?${new URLSearchParams(parameters)}`, { method: "GET", signal }, "token");

export const postJson = (path, body) =>
  sendRequest(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }, "review token");

/**
 * Resolve to the response's JSON, prompting for `tokenName` after a 401. A thrown error has
 * `permanent` set if a retry cannot succeed. The review token also grants read access, so an editor
 * who enters it at the first prompt gets no second one.
 */
async function sendRequest(path, options, tokenName) {
  const storedToken = sessionStorage.getItem(tokenName);
  const token = storedToken ?? sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = options.signal ?? AbortSignal.timeout(TIMEOUT_MS[options.method]);
  const response = await fetch(`api/${path}`, { ...options, headers, signal }).catch(() => {
    throw new Error("cannot reach the server");
  });
  if (response.status === 401) {
    const hasNewToken =
      storedToken !== sessionStorage.getItem(tokenName) ||
      (await (pendingLogin ??= promptForToken(tokenName, Boolean(storedToken))));
    if (hasNewToken || tokenName === "token") return sendRequest(path, options, tokenName);
    throw Object.assign(new Error("giving verdicts needs the server's review token"), { permanent: true });
  }
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `the server returned HTTP ${response.status}`;
  throw Object.assign(new Error(message), { permanent: response.status < 500 });
}

/** Show the login dialog. Resolves to true if a token was submitted, false if it was dismissed. */
function promptForToken(tokenName, wasRejected) {
  const [dialog, input] = [$("#login"), $("#token")];
  $("#login-title").textContent = `This server needs its ${tokenName}`;
  $("#login-note").textContent = wasRejected
    ? "That token was rejected."
    : `Enter the value of ${TOKEN_VARIABLES[tokenName]}. It is kept until this tab closes.`;
  dialog.showModal();
  return new Promise((resolve) => {
    let submitted = false;
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(tokenName, input.value);
      submitted = true;
      dialog.close();
    };
    dialog.onclose = () => {
      [input.value, pendingLogin] = ["", null];
      resolve(submitted);
    };
  });
}
