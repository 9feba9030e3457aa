// UI components shared by the views.

import { el } from "./dom.js";
import { formatPercent } from "./format.js";

// <bdi> stops right-to-left text from reordering adjacent text.
export const renderText = (text) => el("bdi", {}, text);
export const renderMuted = (...children) => el("p.muted", {}, children);
export const renderEmptyState = (...children) => el("p.muted.empty", {}, children);
export const getTagOrigin = (tag) => (tag.given ? "given" : "added");

/** `url` needs no validation here: the server returns only http and https URLs. */
export const renderVideoLink = (url) =>
  url && el("a.video-link", { href: url, target: "_blank", rel: "noopener noreferrer", "aria-keyshortcuts": "O" }, "Open the video ↗");

export const renderCard = (title, aside, ...body) =>
  el("section.card", {}, el("div.heading", {}, el("h2", {}, title), aside), body);

export const renderTile = (label, value, note) =>
  el("div.tile", { "--char-count": value.length }, el("span.label", {}, label), el("strong", {}, value), note && renderMuted(note));

/** Render a score bar and its value. Only a calibrated score is formatted as a percentage. */
export function renderScoreMeter({ score, confidence }, origin) {
  // For a given tag, a value near zero would wrongly suggest that the tag is incorrect.
  if (origin === "given" && score < 0.05) {
    return el("small.score-note", {}, `${score < 0.005 ? "no" : "little"} other evidence`);
  }
  const title = confidence === null ? "Score, not calibrated" : "The probability that the tag belongs on the video";
  const value = confidence === null ? score.toFixed(2) : confidence < 0.005 ? "<1%" : formatPercent(confidence);
  return [el(`span.meter.${origin}`, { "--fraction": score }), el("span.value", { title }, value)];
}

export function renderConfidenceInterval({ precision, low, high }) {
  const title = `95% interval: ${formatPercent(low)} to ${formatPercent(high)}`;
  const marker = precision !== null && el("i", { "--low": low, "--high": high, "--estimate": precision });
  return el("span.interval", { title }, marker);
}

/** Render mutually exclusive toggle buttons. Each of `options` is `[value, ...children]`. */
export function renderToggleGroup(className, options, onSelect, selectedValue) {
  const buttons = options.map(([value, ...children]) => {
    const onclick = ({ currentTarget }) => {
      for (const button of buttons) button.setAttribute("aria-pressed", button === currentTarget);
      onSelect(value);
    };
    const attributes = { type: "button", "aria-pressed": value === selectedValue, "data-key": value, onclick };
    return el("button", attributes, children);
  });
  return el(`div.${className}`, { role: "group" }, buttons);
}

/** Render a button with an optional global `shortcut`, which `triggerShortcut` in app.js handles. */
export function renderActionButton(label, shortcut, onclick, variant = "plain") {
  const attributes = { type: "button", "data-key": label, onclick, ...(shortcut && { "aria-keyshortcuts": shortcut }) };
  const hint = shortcut && el("kbd", { "aria-hidden": true }, shortcut.replace("Shift+", "⇧"));
  return el(`button.action.${variant}`, attributes, label, hint);
}
