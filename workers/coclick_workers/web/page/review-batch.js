// Batch review of one tag on many videos: reject the wrong ones, then accept the rest in one action.

import { renderActionButton, renderScoreMeter } from "./components.js";
import { el, preserveFocusAndScroll, setChildren } from "./dom.js";
import { SuggestionBuffer } from "./suggestion-buffer.js";
import { getEvidenceNode, renderEmptyBuffer, renderSuggestionScore, renderVideoSummary } from "./suggestion.js";
import { isPending, submitVerdicts } from "./verdicts.js";
import { createIdShortener, renderVideoLabel } from "./video-labels.js";

const BATCH_SIZE = 12;
// On a narrow screen, a video's details expand under its row on click instead of showing beside the list.
const narrowScreen = matchMedia("(max-width: 1100px)");
const EXHAUSTED_MESSAGE = "No video awaits a verdict on this tag: all that it is suggested for are judged, skipped or with another editor.";

// Module-level state, so that an editor who opens a video returns to the same batch.
let currentBatch = null;

/** Refill the batch for `tag`, creating it if necessary, and return its node. */
export function openBatch(tag) {
  if (currentBatch?.buffer.tag !== tag) currentBatch = createBatch(tag);
  currentBatch.buffer.refill();
  currentBatch.renderBatch();
  return currentBatch.buffer.node;
}

const renderDetails = (item) => el("div.video", {}, renderVideoSummary(item), renderSuggestionScore(item), getEvidenceNode(item));

function createBatch(tag) {
  const node = el("section.card.batch");
  const getRefillCount = () => (buffer.items.length ? 0 : BATCH_SIZE);
  const buffer = new SuggestionBuffer({ tag, node, getRefillCount, onChange: renderBatch });
  const getUnjudgedItems = () => buffer.items.filter((item) => !item.verdict && !item.expired);
  let [selectedIndex, expandedItem] = [0, null];

  function judgeItems(items, verdict) {
    const previousVerdicts = items.map((item) => item.verdict);
    const onUndone = () => {
      items.forEach((item, index) => (item.verdict = previousVerdicts[index]));
      buffer.items.unshift(...items.filter((item) => !buffer.items.includes(item)));
      selectRow(buffer.items.indexOf(items[0]));
    };
    const onSaved = (failedChanges) => {
      for (const { video, replaces } of failedChanges) items.find((item) => item.video === video).verdict = replaces;
      renderBatch();
    };
    submitVerdicts(items.map((item) => ({ ...item, verdict, replaces: item.verdict })), { onUndone, onSaved });
    for (const item of items) item.verdict = verdict;
    selectRow(items.length > 1 ? selectedIndex : buffer.items.indexOf(items[0]) + 1);
  }

  function selectRow(index) {
    selectedIndex = Math.max(Math.min(index, buffer.items.length - 1), 0);
    renderBatch();
    node.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  function loadNextBatch() {
    buffer.skipItems(buffer.items);
    buffer.refill();
    selectRow(0);
  }

  function renderRow(item, index, shortenId) {
    const renderVerdictButton = (label, verdict) => {
      const button = renderActionButton(label, index === selectedIndex && label[0], () => judgeItems([item], verdict), verdict);
      button.ariaPressed = item.verdict === verdict;
      button.dataset.key += index;
      return button;
    };
    const onclick = () => {
      expandedItem = expandedItem === item ? null : item;
      selectRow(index);
    };
    const toggleAttributes = { type: "button", "data-key": index, onclick };
    const shortcut = { [selectedIndex - 1]: "ArrowUp K", [selectedIndex + 1]: "ArrowDown J" }[index];
    if (shortcut) toggleAttributes["aria-keyshortcuts"] = shortcut;
    return el(
      isPending(item) ? "li.pending" : "li",
      { "aria-current": index === selectedIndex },
      el("button.row-toggle", toggleAttributes, renderVideoLabel(item, shortenId)),
      item.expired ? el("small.score-note", {}, "with another editor") : renderScoreMeter(item, "added"),
      el("div.actions", {}, renderVerdictButton("Accept", "accept"), renderVerdictButton("Reject", "reject")),
      narrowScreen.matches && expandedItem === item && renderDetails(item),
    );
  }

  function renderBatch() {
    if (!buffer.items.length) return setChildren(node, renderEmptyBuffer(buffer, EXHAUSTED_MESSAGE));
    const shortenId = createIdShortener(buffer.items);
    const unjudgedCount = getUnjudgedItems().length;
    const target = unjudgedCount === buffer.items.length ? `all ${unjudgedCount}` : `the other ${unjudgedCount}`;
    const bulkButtons = unjudgedCount > 0 && [
      renderActionButton(`Accept ${target}`, "Shift+A", () => judgeItems(getUnjudgedItems(), "accept"), "accept"),
      renderActionButton(`Reject ${target}`, "Shift+R", () => judgeItems(getUnjudgedItems(), "reject"), "reject"),
    ];
    preserveFocusAndScroll(node, () =>
      setChildren(
        node,
        el("ol", {}, buffer.items.map((item, index) => renderRow(item, index, shortenId))),
        el("div.actions", {}, bulkButtons, renderActionButton("Next videos", "N", loadNextBatch)),
        !narrowScreen.matches && renderDetails(buffer.items[selectedIndex]),
      ),
    );
  }

  return { buffer, renderBatch };
}
