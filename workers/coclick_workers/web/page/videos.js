// The video list, and the video view: tags, their evidence, and the neighbourhood graph.

import { getJson } from "./api.js";
import {
  getTagOrigin, renderActionButton, renderCard, renderEmptyState, renderMuted, renderScoreMeter, renderText,
  renderToggleGroup, renderVideoLink,
} from "./components.js";
import { el, setChildren } from "./dom.js";
import { renderEvidence, renderQuery } from "./evidence.js";
import { formatCount, formatRoute } from "./format.js";
import { createNeighbourhoodGraph } from "./neighbourhood.js";
import { getVerdictSink, isPending, openAddTagDialog, renderVerdictLog, submitVerdicts, VERDICT_LABELS } from "./verdicts.js";
import { createIdShortener, renderVideoLabel } from "./video-labels.js";
import { updateViewState, viewState } from "./view-state.js";

const LIST_LIMIT = 40;
const MAX_INLINE_TAG_LENGTH = 32;
// Approximate widths, in characters, of a row's line of tag chips and of one chip's padding.
const [LINE_WIDTH, CHIP_PADDING] = [42, 5];

/** Resolve to `{ videos }`, with an `emptyReason` if none matches `query`. */
export async function searchVideos(query, limit, signal) {
  const videos = await getJson("search", { q: query, limit }, signal);
  if (videos.length) return { videos };
  if (query.trim()) {
    return { videos, emptyReason: "No title has words with these prefixes, and no tag or id matches exactly." };
  }
  return { videos, emptyReason: explainMissingResults(await getJson("status", {}, signal)) };
}

function explainMissingResults({ report, method }) {
  if (!report) return "Waiting for the pipeline's first report.";
  if (!report.videos) return "No video has arrived yet. Send the catalogue and the clicks.";
  const prefix = `${formatCount(report.videos, "video")} arrived`;
  return !report.model && !method.startsWith("coclick+")
    ? `${prefix}, but there is no model yet. Check that coclick learn is running.`
    : `${prefix}, but no visible one has a result yet. Check that the workers are running.`;
}

export function renderVideoRows({ videos, emptyReason }) {
  const shortenId = createIdShortener(videos);
  const renderRow = (video) =>
    el("a.row", { href: formatRoute("video", video.video) }, renderVideoLabel(video, shortenId), renderTagChips(video.tags));
  return emptyReason ? renderEmptyState(emptyReason) : videos.map(renderRow);
}

/** Render as many of the top tags as fit on one line. The first is always shown in full. */
function renderTagChips(tags) {
  let remainingWidth = LINE_WIDTH;
  const visibleTags = tags.filter(({ tag }, rank) => (remainingWidth -= tag.length + CHIP_PADDING) >= 0 || rank === 0);
  const chips = visibleTags.map((tag) => el(`span.chip.${getTagOrigin(tag)}`, {}, renderText(tag.tag)));
  return el("span.chips", {}, chips.length ? chips : el("span.muted", {}, "No tags yet"));
}

export function createVideoList() {
  const { query = "" } = viewState.videos;
  const render = (results) => {
    const { length } = results.videos;
    const specialCaptions = { 0: "No video matches", 1: "1 match", [LIST_LIMIT]: `First ${LIST_LIMIT} matches` };
    const caption = query.trim() ? (specialCaptions[length] ?? `${length} matches`) : "Published last";
    const legend = ["given", "added"].map((origin) => el(`span.chip.${origin}`, {}, origin));
    return [
      el("div.heading.caption", {}, el("span.label", { role: "status" }, caption), el("span.chips", {}, legend)),
      renderVideoRows(results),
    ];
  };
  return { load: (signal) => searchVideos(query, LIST_LIMIT, signal), render };
}

export const createVideoView = (id, isNarrow) => ({
  async load(signal) {
    const [video, { url, verdicts }, verdictSink] = await Promise.all([
      getJson("video", { id }, signal),
      getJson("review/video", { id }, signal),
      getVerdictSink(signal),
    ]);
    // The model id is not displayed, so a change in it must not trigger a re-render.
    return { ...video, model: null, url, tags: mergeVerdicts(video.tags, verdicts), verdictSink };
  },
  render: (video, reload) => renderVideo(video, isNarrow, reload),
});

const equalsIgnoreCase = (a, b) => a.toLowerCase() === b.toLowerCase();

/** Overlay `verdicts` on `tags`, so that a saved verdict is shown before the tagger has applied it. */
function mergeVerdicts(tags, verdicts) {
  const findVerdict = ({ tag }) => verdicts.find((verdict) => equalsIgnoreCase(verdict.tag, tag));
  const unlistedVerdicts = verdicts.filter((verdict) => !tags.some((tag) => findVerdict(tag) === verdict));
  const emptyEvidence = { given: false, voters: [], words: [], queries: [], neighbours: [], notes: [], unlisted: true };
  return [
    ...tags.map((tag) => ({ ...tag, verdict: findVerdict(tag)?.verdict ?? null, editor: findVerdict(tag)?.editor })),
    ...unlistedVerdicts.map(({ tag, verdict, editor }) => ({ ...emptyEvidence, tag, verdict, editor })),
  ];
}

/** Return the `renderToggleGroup` option for `tag`. */
function buildTagOption(tag) {
  const name = el(tag.tag.length > MAX_INLINE_TAG_LENGTH ? "span.name.long" : "span.name", {}, renderText(tag.tag));
  if (!tag.verdict) {
    const origin = getTagOrigin(tag);
    return [tag.tag, name, el(`span.chip.${origin}`, {}, tag.echo ? "written back" : origin), renderScoreMeter(tag, origin)];
  }
  name.classList.toggle("strikethrough", tag.verdict === "reject");
  const label = VERDICT_LABELS[tag.verdict];
  const editor = el("small.score-note", {}, "by ", renderText(tag.editor || "an editor"));
  return [tag.tag, name, el(`span.chip.${label}`, {}, label), editor];
}

function renderVerdictButtons({ video, title }, tag, reload) {
  const createHandler = (verdict) => () => {
    if (verdict === tag.verdict && !isPending({ video, tag: tag.tag })) return;
    const confidence = tag.given || tag.verdict ? null : tag.confidence;
    submitVerdicts([{ video, title, tag: tag.tag, verdict, replaces: tag.verdict, confidence }], { onSaved: () => reload() });
  };
  return el(
    "div.actions",
    {},
    renderActionButton("Accept", "A", createHandler("accept"), "accept"),
    renderActionButton("Reject", "R", createHandler("reject"), "reject"),
    tag.verdict && renderActionButton("Clear the verdict", "C", createHandler("clear")),
  );
}

function renderVideo(video, isNarrow, reload) {
  const canReview = Boolean(video.verdictSink);
  const graph = createNeighbourhoodGraph(video, isNarrow);
  const evidenceNode = el("div.evidence", { "aria-live": "polite" });
  const findTag = (name) => video.tags.find(({ tag }) => equalsIgnoreCase(tag, name ?? ""));
  const showEvidence = (tag) => {
    const [heading, ...body] = renderEvidence(tag);
    setChildren(evidenceNode, heading, canReview && renderVerdictButtons(video, tag, reload), body);
    graph.highlightTag(tag);
    const selectedIndex = video.tags.indexOf(tag);
    const shortcuts = { [selectedIndex - 1]: "K", [selectedIndex + 1]: "J" };
    [...tagRows.children].forEach((row, index) => (row.ariaKeyShortcuts = shortcuts[index] ?? null));
  };
  const selectTag = (name) => {
    updateViewState("detail", { tag: name });
    showEvidence(findTag(name));
    tagRows.querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest" });
  };
  const initialTag = findTag(viewState.detail.tag) ?? video.tags.find((tag) => !tag.given) ?? video.tags[0];
  const tagRows = renderToggleGroup("tag-rows", video.tags.map(buildTagOption), selectTag, initialTag?.tag);
  const givenCount = video.tags.filter((tag) => tag.given).length;
  const addedCount = video.tags.filter((tag) => !tag.given && tag.verdict !== "reject").length;
  const addTag = () => openAddTagDialog(video, { onSaved: () => reload() }, (tag) => findTag(tag)?.verdict);
  // Pin the selection, so that a refresh that reorders the tags cannot change a shortcut's target.
  if (initialTag && canReview) updateViewState("detail", { tag: initialTag.tag });
  if (initialTag) showEvidence(initialTag);
  return [
    el("a.back", { href: "#videos" }, "← Videos"),
    el("h1", {}, renderText(video.title || video.video)),
    el(
      "p.metadata",
      {},
      el("code", {}, renderText(video.video)),
      renderVideoLink(video.url),
      !video.visible && el("span.badge", {}, "Hidden"),
      video.search_terms.length > 0 && ["Found by", video.search_terms.map(renderQuery)],
    ),
    renderCard(
      "Tags",
      el(
        "div.actions",
        {},
        renderMuted(`${givenCount} given by the catalogue, ${addedCount} added`),
        canReview && renderActionButton("Add a tag", "T", addTag),
      ),
      initialTag
        ? el("div.split", {}, tagRows, evidenceNode)
        : renderEmptyState("The catalogue gives it no tag, and its text, searches and neighbours say too little for any."),
    ),
    graph.card,
    canReview && renderVerdictLog(),
  ];
}
