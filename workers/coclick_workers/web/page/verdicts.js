// Saves verdicts in submission order, displays their status in a log, and implements undo.

import { getJson, postJson } from "./api.js";
import { renderActionButton, renderText } from "./components.js";
import { $, el, setChildren } from "./dom.js";
import { capitalize, formatCount, formatRoute } from "./format.js";

const RETRY_DELAY_MS = 3000;
const VISIBLE_ENTRY_COUNT = 3;
export const VERDICT_LABELS = { accept: "accepted", reject: "rejected", clear: "cleared" };

// One entry per user action, oldest first:
// { changes, state, errorMessage, failedChanges, dismissed, undone, isUndo, onSaved, onUndone }.
const entries = [];
const logNode = el("section.verdict-log", { "aria-label": "Your verdicts" });
let saveQueue = Promise.resolve();
let cachedStatus = null;

export const getPairKey = ({ video, tag }) => JSON.stringify([video, tag]);
const getUnsavedEntries = () => entries.filter(({ state }) => state === "saving");

/** Resolve to where the server saves verdicts ("kafka", "file" or "memory"), or null if it is read-only. */
export const getVerdictSink = async (signal) => (cachedStatus ??= await getJson("status", {}, signal)).review;

/** Return the latest unsaved change to a `{ video, tag }` pair, if any. */
function findPendingChange(pair) {
  return getUnsavedEntries().flatMap(({ changes }) => changes).findLast((change) => getPairKey(change) === getPairKey(pair));
}

export const isPending = (pair) => Boolean(findPendingChange(pair));

/**
 * Queue `changes` for saving. Each is `{ video, title, tag, verdict }`, plus the verdict that it
 * `replaces`, if any. `callbacks.onSaved(failedChanges)` runs after the server's final response,
 * and `callbacks.onUndone()` when the editor undoes the changes.
 */
export function submitVerdicts(changes, callbacks = {}) {
  const entry = { ...callbacks, state: "saving", failedChanges: [] };
  entry.changes = changes.map((change) => {
    const previousVerdict = findPendingChange(change)?.verdict ?? change.replaces;
    return { ...change, replaces: previousVerdict === "clear" ? null : previousVerdict };
  });
  entries.push(entry);
  renderVerdictLog();
  saveQueue = saveQueue.then(() => saveEntry(entry));
}

/** Post the entry's changes, retrying until they are saved or fail permanently. */
async function saveEntry(entry) {
  const verdicts = entry.changes.map(({ video, tag, verdict, replaces, confidence, sampled }) => ({
    video, tag, verdict, replaces, confidence, sampled,
  }));
  while (entry.state === "saving") {
    try {
      const { conflicts } = await postJson("review/verdicts", { verdicts, editor: localStorage.getItem("editor") ?? "" });
      Object.assign(entry, getSaveResult(conflicts, verdicts));
    } catch (error) {
      if (error.permanent) Object.assign(entry, { state: "failed", errorMessage: error.message, failedChanges: entry.changes });
      else entry.errorMessage = `${error.message}. Trying again`;
    }
    renderVerdictLog();
    if (entry.state === "saving") await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
  entry.onSaved?.(entry.failedChanges);
}

function getSaveResult(conflicts, changes) {
  if (!conflicts.length) return { state: "saved", errorMessage: "" };
  const [{ editor, verdict }] = conflicts;
  const target = changes.length > 1 ? `${conflicts.length} of them` : "it";
  const errorMessage = `${editor || "another editor"} has just ${VERDICT_LABELS[verdict]} ${target}`;
  const failedChanges = changes.filter(({ video }) => conflicts.some((conflict) => conflict.video === video));
  return { state: failedChanges.length === changes.length ? "failed" : "partial", errorMessage, failedChanges };
}

const findUndoableEntry = () => entries.findLast(({ state, undone, isUndo }) => state !== "failed" && !undone && !isUndo);

function undoLastEntry() {
  const entry = findUndoableEntry();
  entry.undone = true;
  const savedChanges = entry.changes.filter(({ video }) => !entry.failedChanges.some((change) => change.video === video));
  const inverseChanges = savedChanges.map((change) => ({
    ...change,
    verdict: change.replaces ?? "clear",
    replaces: change.verdict === "clear" ? null : change.verdict,
  }));
  submitVerdicts(inverseChanges, { isUndo: true, onSaved: entry.onSaved });
  entry.onUndone?.();
}

/** Update and return the log of recent entries. An entry with an error stays until it is dismissed. */
export function renderVerdictLog() {
  const hasVisibleError = ({ errorMessage, dismissed }) => errorMessage && !dismissed;
  const visibleEntries = entries.filter((entry, index) => hasVisibleError(entry) || index >= entries.length - VISIBLE_ENTRY_COUNT);
  const unsavedCount = getUnsavedEntries().length;
  const hadFocus = logNode.contains(document.activeElement);
  const undoButton = renderActionButton("Undo", "U", undoLastEntry);
  undoButton.disabled = !findUndoableEntry();
  logNode.hidden = !entries.length;
  setChildren(
    logNode,
    el("ol", { role: "status" }, visibleEntries.reverse().map(renderLogEntry)),
    el("div.actions", {}, unsavedCount > VISIBLE_ENTRY_COUNT && el("small", {}, `${unsavedCount} not saved yet`), undoButton),
  );
  if (hadFocus) undoButton.focus();
  return logNode;
}

function renderLogEntry(entry) {
  const { changes, state, errorMessage, isUndo } = entry;
  const [{ video, title, tag, verdict }] = changes;
  const action = isUndo ? "Undid the verdict on " : `${capitalize(VERDICT_LABELS[verdict])} `;
  const target =
    changes.length > 1 ? formatCount(changes.length, "video") : el("a", { href: formatRoute("video", video) }, renderText(title || video));
  const label = { saving: errorMessage ? "Not saved yet" : "Saving…", saved: "Saved", partial: "Partly saved", failed: "Not saved" }[state];
  const dismissError = () => {
    entry.dismissed = true;
    renderVerdictLog();
  };
  return el(
    errorMessage ? "li.has-error" : "li",
    {},
    el(`span.chip.${errorMessage ? "rejected" : state === "saved" ? "added" : "neutral"}`, {}, label),
    el("span", {}, action, el("b", {}, renderText(tag)), " for ", target, errorMessage && [": ", renderText(errorMessage)]),
    errorMessage && state !== "saving" && !entry.dismissed && el("button.plain", { type: "button", onclick: dismissError }, "Dismiss"),
  );
}

/** Prompt for a tag and accept it on `video`. `getCurrentVerdict(tag)` returns the verdict to replace. */
export function openAddTagDialog({ video, title }, callbacks, getCurrentVerdict = () => null) {
  const [dialog, input] = [$("#add-tag"), $("#new-tag")];
  setChildren($("#add-tag-note"), renderText(title || video));
  input.value = "";
  input.oninput = async () => {
    const query = input.value;
    const { tags } = await getJson("tags", { q: query, limit: 8 }).catch(() => ({ tags: [] }));
    if (query === input.value) setChildren($("#tag-options"), tags.map(({ tag }) => el("option", { value: tag })));
  };
  dialog.onsubmit = (event) => {
    event.preventDefault();
    const tag = input.value.trim();
    submitVerdicts([{ video, title, tag, verdict: "accept", replaces: getCurrentVerdict(tag) }], callbacks);
    dialog.close();
  };
  dialog.onreset = () => dialog.close();
  dialog.showModal();
}

/** Render the input for the editor name, which is stored in the browser and sent with each verdict. */
export function renderEditorNameInput() {
  const oninput = ({ target }) => localStorage.setItem("editor", target.value.trim());
  // Enter releases the focus, so that keyboard shortcuts work again.
  const onkeydown = ({ key, target }) => key === "Enter" && target.blur();
  const attributes = { "aria-label": "Your name", placeholder: "Your name", maxlength: 200, oninput, onkeydown };
  return el("input.editor", { ...attributes, value: localStorage.getItem("editor") ?? "" });
}

addEventListener("beforeunload", (event) => getUnsavedEntries().length && event.preventDefault());
