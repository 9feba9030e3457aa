// The tag list, sorted by measured reliability, and the view of one tag and its videos.

import { getJson } from "./api.js";
import {
  renderCard, renderConfidenceInterval, renderEmptyState, renderMuted, renderScoreMeter, renderText, renderTile,
  renderToggleGroup,
} from "./components.js";
import { $, el } from "./dom.js";
import { formatCount, formatNumber, formatPercent, formatPercentRange, formatRoute } from "./format.js";
import { createPaginator } from "./paginator.js";
import { getVerdictSink } from "./verdicts.js";
import { createIdShortener, renderVideoLabel } from "./video-labels.js";
import { updateViewState, viewState } from "./view-state.js";

const SORT_OPTIONS = [
  ["best", "Most reliable"],
  ["worst", "Least reliable"],
];

/** `reloadList(changes)` applies `changes` to the list's state and loads it again. */
export function createTagList(reloadList) {
  const { query = "", order = "best" } = viewState.tags;
  const paginator = createPaginator("tags", async (range, signal) => {
    const { tags, ...counts } = await getJson("tags", { q: query, order, ...range }, signal);
    return { rows: tags, ...counts };
  });
  const setOrder = async (order) => {
    await reloadList({ order });
    $("#list [aria-pressed=true]")?.focus();
  };
  const render = (pages, reload) => {
    const [{ total, sampled }] = pages;
    const caption = `${formatCount(total, "tag")}, measured on ${formatCount(sampled, "video")}`;
    return [
      renderToggleGroup("segmented", SORT_OPTIONS, setOrder, order),
      el("p.label.caption", { role: "status" }, caption),
      total ? paginator.render(pages, reload, (tags) => tags.map(renderTagRow)) : renderEmptyTagList(query.trim(), sampled),
    ];
  };
  return { load: paginator.load, render };
}

function renderEmptyTagList(query, sampleSize) {
  const reason = sampleSize
    ? "This list has the tags that occur in a sample of tagged videos, apart from blocked ones."
    : "Tags are measured against those that the catalogue gives, and no video has been given one.";
  const lookupLink = el("a", { href: formatRoute("tag", query) }, "Look up ", renderText(query), " among all tags");
  return [renderEmptyState(query && sampleSize > 0 && "None matches. ", reason), query && renderEmptyState(lookupLink)];
}

function renderTagRow({ tag, reliability }) {
  const { suggested, confirmed, precision } = reliability;
  return el(
    "a.row.reliability-row",
    { href: formatRoute("tag", tag) },
    el("span.name", {}, renderText(tag)),
    el("span.value", {}, suggested ? formatPercent(precision) : "–"),
    renderConfidenceInterval(reliability),
    el("small", {}, suggested ? `${formatNumber(confirmed)} of ${formatNumber(suggested)}` : "not suggested"),
  );
}

export function createTagView(name) {
  const paginator = createPaginator("detail", async (range, signal) => {
    const given = viewState.detail.given ?? false;
    const { videos, ...tag } = await getJson("tag", { name, given, ...range }, signal);
    return { rows: videos, total: given ? tag.given : tag.added, tag, given, verdictSink: await getVerdictSink(signal) };
  });
  const render = (pages, reload) => {
    const [{ tag, given, total, verdictSink }] = pages;
    const selectOrigin = (given) => {
      updateViewState("detail", { given, pageCount: 1 });
      reload();
    };
    const originOptions = [
      [false, `Added to ${formatNumber(tag.added)}`],
      [true, `Given on ${formatNumber(tag.given)}`],
    ];
    const videos = total
      ? paginator.render(pages, reload, (rows) => renderTaggedVideoRows(rows, given))
      : renderEmptyState(explainMissingVideos(tag, given));
    const reviewLink = el("a.action", { href: formatRoute("review", tag.tag) }, "Review this tag");
    return [
      el("a.back", { href: "#tags" }, "← Tags"),
      el("div.heading", {}, el("h1", {}, renderText(tag.tag)), verdictSink && !tag.blocked && reviewLink),
      el("p.metadata", {}, tag.blocked && el("span.badge", {}, "Blocked"), `On ${formatCount(tag.given + tag.added, "video")}`),
      renderCard("Reliability", null, renderReliability(tag.reliability)),
      renderCard("Videos", renderToggleGroup("segmented", originOptions, selectOrigin, given), el("div.tagged-videos", {}, videos)),
    ];
  };
  return { load: paginator.load, render };
}

function explainMissingVideos(tag, given) {
  if (given) return "The catalogue gives this tag to no visible video.";
  if (tag.blocked) return "This tag is blocked, so it is added to no video.";
  return "It is added to no video: none that lacks it has enough evidence for it.";
}

function renderReliability(reliability) {
  if (!reliability) return renderMuted("Not measured: this tag does not occur in the sample of tagged videos.");
  const { suggested, confirmed, held: givenCount, precision, low, high } = reliability;
  return [
    el(
      "div.tiles",
      {},
      renderTile(
        "Precision",
        suggested ? formatPercent(precision) : "–",
        `${formatNumber(confirmed)} of ${formatCount(suggested, "suggestion")} confirmed`,
      ),
      renderTile("95% interval", formatPercentRange(low, high), renderConfidenceInterval(reliability)),
      renderTile(
        "Recall",
        givenCount ? formatPercent(confirmed / givenCount) : "–",
        `Found on ${formatNumber(confirmed)} of ${formatCount(givenCount, "video")}`,
      ),
    ),
    renderMuted(
      "The tags of a sample of tagged videos were hidden, and predicted again. A relevant tag that" +
        " nobody gave counts as wrong, so a sparsely tagged catalogue understates precision. The" +
        " list is sorted by the interval, so a tag with few suggestions cannot lead it by chance.",
    ),
  ];
}

function renderTaggedVideoRows(videos, given) {
  const shortenId = createIdShortener(videos);
  const origin = given ? "given" : "added";
  return videos.map((video) =>
    el("a", { href: formatRoute("video", video.video) }, renderVideoLabel(video, shortenId), renderScoreMeter(video, origin)),
  );
}
