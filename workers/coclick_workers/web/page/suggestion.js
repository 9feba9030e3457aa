// Components shared by the review queue and batch review.

import { getJson } from "./api.js";
import { renderActionButton, renderMuted, renderScoreMeter, renderText, renderVideoLink } from "./components.js";
import { el, setChildren } from "./dom.js";
import { renderEvidence } from "./evidence.js";
import { formatRoute } from "./format.js";

export const renderVideoSummary = ({ video, title, url, description, tags }) => [
  el("h2", {}, el("a", { href: formatRoute("video", video) }, renderText(title || video))),
  el("p.metadata", {}, title && el("code", {}, renderText(video)), renderVideoLink(url)),
  description && el("p.description", {}, renderText(description)),
  el("p.chips", {}, tags.length ? tags.map((tag) => el("span.chip.given", {}, renderText(tag))) : renderMuted("It has no tags yet")),
];

export function renderSuggestionScore(item) {
  const note = item.published ? "published now" : "below the publishing threshold";
  return el("p.suggestion-score", {}, renderScoreMeter(item, "added"), el("small", {}, note));
}

/** Render the error, loading or exhausted state of an empty `SuggestionBuffer`. */
export function renderEmptyBuffer(buffer, exhaustedMessage) {
  if (!buffer.error) return renderMuted(buffer.exhausted ? exhaustedMessage : "Looking for suggestions…");
  const notice = el("p.notice", { role: "alert" }, buffer.error.message);
  return [notice, buffer.error.permanent && renderActionButton("Try again", null, () => buffer.refill())];
}

/** Return a node that loads the evidence for `item`. It is cached on `item`, so it can be prefetched. */
export function getEvidenceNode(item) {
  if (item.evidenceNode) return item.evidenceNode;
  const node = (item.evidenceNode = el("div.evidence", {}, renderMuted("Loading the evidence…")));
  getJson("review/evidence", { id: item.video, tag: item.tag }).then(
    (evidence) => setChildren(node, renderEvidence(evidence)),
    (error) => {
      item.evidenceNode = null;
      setChildren(node, el("p.notice", {}, error.message));
    },
  );
  return node;
}
