// Video titles and ids. Long ones often differ in only one part, so they wrap instead of being truncated.

import { renderText } from "./components.js";
import { el } from "./dom.js";

const MAX_SHORT_ID_LENGTH = 20;
const SUFFIX_LENGTH = 14;

/** Return a function that elides from an id the prefix common to all long ids in `videos`. */
export function createIdShortener(videos) {
  const longIds = [...new Set(videos.map(({ video }) => video))].filter((id) => id.length > MAX_SHORT_ID_LENGTH).sort();
  if (longIds.length < 2) return (id) => id;
  const [first, last] = [longIds[0], longIds.at(-1)];
  let prefixLength = 0;
  while (prefixLength < first.length - 1 && first[prefixLength] === last[prefixLength]) prefixLength++;
  // Split at the prefix's last separator, so that no word or number is shown partially.
  const splitIndex = first.slice(0, prefixLength).search(/[/=:_-][^/=:_-]*$/);
  return (id) => (id.length > MAX_SHORT_ID_LENGTH && splitIndex > 3 ? `…${id.slice(splitIndex)}` : id);
}

/** Render a title with its id, since titles are not unique. */
export const renderVideoLabel = (video, shortenId) =>
  el(
    "span.video-label",
    { title: video.video },
    el("span.name", {}, renderText(video.title || shortenId(video.video))),
    video.title && el("code", {}, renderText(shortenId(video.video))),
  );

/** Render `text` on one line. On overflow, the middle is truncated and the suffix stays visible. */
export function renderMiddleEllipsis(text) {
  const graphemes = [...new Intl.Segmenter().segment(text)].map(({ segment }) => segment);
  const suffixStart = Math.max(graphemes.length - SUFFIX_LENGTH, 0);
  const splitIndex = Math.max(graphemes.indexOf(" ", suffixStart), suffixStart);
  const parts = [graphemes.slice(0, splitIndex), graphemes.slice(splitIndex)];
  return el("bdi.middle-ellipsis", {}, parts.map((part) => el("span", {}, part.join(""))));
}
