// Views that poll the API and re-render, preserving focus and scroll position.

import { el, preserveFocusAndScroll, setChildren } from "./dom.js";

const REFRESH_INTERVAL_MS = 3000;
// After a slow load, the next refresh is delayed by this multiple of the load time.
const COOLDOWN_FACTOR = 10;
const MAX_COOLDOWN_MS = 30_000;
const abortControllers = new WeakMap();
const lastInteractionTimes = new WeakMap();

export function unmountView(node) {
  abortControllers.get(node)?.abort();
  node.removeAttribute("aria-busy");
}

/**
 * Set the children of `node` to `render(await load(signal), reload)`, and again whenever the data
 * changes. `reload()` loads and renders immediately. Any view already mounted on `node` is unmounted.
 * Resolves to true after the first load, or to false if another call superseded this one first.
 */
export async function mountView(node, { load, render }, onRendered = () => {}) {
  unmountView(node);
  const controller = new AbortController();
  const { signal } = controller;
  abortControllers.set(node, controller);
  node.onpointermove = node.onkeydown = node.onwheel = () => lastInteractionTimes.set(node, Date.now());
  let [renderedJson, notice, timer, latestRequestId] = [null, null, 0, 0];

  async function loadAndRender(isRefresh) {
    if (signal.aborted) return false;
    clearTimeout(timer);
    const [startTime, requestId] = [Date.now(), ++latestRequestId];
    if (!isRefresh) node.setAttribute("aria-busy", true);
    const result = await load(signal).catch((error) => error);
    if (signal.aborted || requestId !== latestRequestId) return false;
    node.removeAttribute("aria-busy");
    if (result instanceof Error) showError(result);
    else showData(result, isRefresh);
    const cooldown = Math.min(COOLDOWN_FACTOR * (Date.now() - startTime), MAX_COOLDOWN_MS);
    timer = setTimeout(refreshWhenIdle, Math.max(cooldown, REFRESH_INTERVAL_MS));
    return true;
  }

  function showData(data, isRefresh) {
    notice?.remove();
    const previousJson = renderedJson;
    renderedJson = JSON.stringify(data);
    if (isRefresh && renderedJson === previousJson) return;
    const children = render(data, () => loadAndRender(false));
    if (previousJson) preserveFocusAndScroll(node, () => setChildren(node, children));
    else setChildren(node, children);
    onRendered();
  }

  /** A transient error marks the rendered data as stale. A permanent one, such as a 404, replaces it. */
  function showError(error) {
    if (error.permanent) renderedJson = null;
    const message = renderedJson ? `${error.message}. What is shown may be out of date.` : error.message;
    if (notice?.isConnected && notice.textContent === message) return;
    notice?.remove();
    notice = el("p.notice", { role: "alert" }, message);
    if (renderedJson) node.prepend(notice);
    else setChildren(node, notice);
  }

  function refreshWhenIdle() {
    if (signal.aborted || !node.isConnected) return;
    // Rows must not move while the user is about to select one.
    const isInteracting = Date.now() - (lastInteractionTimes.get(node) ?? 0) < REFRESH_INTERVAL_MS;
    if (document.hidden || isInteracting || !node.checkVisibility()) timer = setTimeout(refreshWhenIdle, 500);
    else loadAndRender(true);
  }

  return loadAndRender(false);
}
