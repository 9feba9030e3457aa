// The review queue: shows one suggestion at a time, and prefetches the next few.

import { renderActionButton, renderText } from "./components.js";
import { el, preserveFocusAndScroll, setChildren } from "./dom.js";
import { formatRoute } from "./format.js";
import { SuggestionBuffer } from "./suggestion-buffer.js";
import { getEvidenceNode, renderEmptyBuffer, renderSuggestionScore, renderVideoSummary } from "./suggestion.js";
import { openAddTagDialog, submitVerdicts } from "./verdicts.js";

// The buffer is small because each verdict changes the priority of the remaining suggestions.
const [REFILL_THRESHOLD, BUFFER_SIZE] = [3, 6];
const EXHAUSTED_MESSAGE =
  "Nothing awaits a verdict: every suggestion is judged, skipped or with another editor. More come with new videos and clicks.";

// Module-level state, so that an editor who opens a video returns to the same suggestion.
const node = el("section.card.queue");
const buffer = new SuggestionBuffer({ tag: null, node, getRefillCount, onChange: handleBufferChange });
let currentItem = null;

function getRefillCount() {
  return buffer.items.length > REFILL_THRESHOLD ? 0 : BUFFER_SIZE - buffer.items.length;
}

/** Refill the queue and return its node. */
export function openQueue() {
  buffer.refill();
  renderQueue();
  return node;
}

/** Drop expired items except the current one, which the editor may be about to judge. */
function handleBufferChange() {
  buffer.items = buffer.items.filter((item) => !item.expired || item === currentItem);
  if (!currentItem || currentItem.expired) renderQueue();
}

function showNextItem() {
  buffer.skipItems([currentItem]);
  buffer.refill({ onlyIfNeeded: true });
  renderQueue();
}

function judgeCurrentItem(verdict) {
  const item = currentItem;
  const onUndone = () => {
    buffer.items.unshift(Object.assign(item, { expired: false }));
    renderQueue();
  };
  submitVerdicts([{ ...item, verdict }], { onUndone });
  showNextItem();
}

function renderQueue() {
  [currentItem] = buffer.items;
  if (!currentItem) return setChildren(node, renderEmptyBuffer(buffer, EXHAUSTED_MESSAGE));
  const question = el(
    "div.question",
    {},
    el("span.label", {}, "Does this tag belong?"),
    el("p.suggested-tag", {}, renderText(currentItem.tag)),
    renderSuggestionScore(currentItem),
    currentItem.expired && el("p.notice", {}, "Another editor has this one now, or it needs no verdict any more."),
    el(
      "div.actions",
      {},
      renderActionButton("Accept", "A", () => judgeCurrentItem("accept"), "accept"),
      renderActionButton("Reject", "R", () => judgeCurrentItem("reject"), "reject"),
      renderActionButton("Skip", "S", showNextItem),
    ),
    el(
      "div.actions",
      {},
      renderActionButton("Add a tag", "T", () => openAddTagDialog(currentItem)),
      el(
        "a.action.plain",
        { href: formatRoute("review", currentItem.tag), "aria-keyshortcuts": "M" },
        "This tag on many videos",
        el("kbd", { "aria-hidden": true }, "M"),
      ),
    ),
  );
  preserveFocusAndScroll(node, () =>
    setChildren(node, el("div.video", {}, renderVideoSummary(currentItem)), question, getEvidenceNode(currentItem)),
  );
  // Prefetch the next item's evidence.
  buffer.items.slice(1, 2).forEach(getEvidenceNode);
}
