// Live pipeline status: the indicator in the header, and the pipeline view.

import { getJson } from "./api.js";
import { renderCard, renderMuted, renderTile } from "./components.js";
import { $, el, setChildren } from "./dom.js";
import { formatCount, formatDuration, formatNumber, formatPercent } from "./format.js";
import { mountView } from "./live-view.js";
import { renderVideoRows, searchVideos } from "./videos.js";

const POLL_INTERVAL_MS = 2000;
const SPARKLINE_LENGTH = 60;
const WORKER_DESCRIPTIONS = {
  ingest: "Counts clicks and keeps the catalogue",
  learn: "Learns from clicks and tags, and publishes the model",
  retag: "Tags the videos that have changed, and publishes them",
};
const [metricsNode, recentVideosNode] = [el("div.stack"), el("div.published")];
// One [time in seconds, total clicks] pair per poll.
let clickSamples = [];
let status = { problems: [], loading: true, report: null };
// When the server generated `status.report`, in epoch milliseconds.
let reportTime = 0;

export async function startStatusPolling() {
  for (;;) {
    if (!document.hidden) await pollStatus();
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

async function pollStatus() {
  try {
    status = await getJson("status");
    reportTime = Date.now() - 1000 * status.report_age_seconds;
  } catch (error) {
    status = { ...status, problems: [error.message] };
  }
  const { report, problems, loading, synthetic } = status;
  const isLive = report && !problems.length;
  const workerProblemCount = report?.problems.length;
  clickSamples = isLive ? [...clickSamples.slice(-SPARKLINE_LENGTH), [performance.now() / 1000, report.clicks]] : [];
  $("#synthetic").hidden = !synthetic;
  const indicator = $("#status-indicator");
  indicator.className = problems.length || workerProblemCount ? "down" : isLive && !loading ? "live" : "";
  indicator.textContent = problems.length
    ? "Outage"
    : workerProblemCount
      ? formatCount(workerProblemCount, "problem")
      : isLive && !loading
        ? `${formatCount(report.clicks, "click")} · ${formatCount(report.videos, "video")}`
        : "Loading";
  if (metricsNode.isConnected) renderMetrics();
}

/** Loads nothing itself: `pollStatus` updates the metrics, independently of the video list. */
export const createPipelineView = () => ({
  load: async () => null,
  render() {
    renderMetrics();
    mountView(recentVideosNode, { load: (signal) => searchVideos("", 9, signal), render: renderVideoRows });
    return [
      el("h1", {}, "Pipeline"),
      el("p.metadata", {}, "Refreshed every two seconds"),
      metricsNode,
      renderCard("Published last", null, recentVideosNode),
    ];
  },
});

function renderMetrics() {
  const { report, problems, method } = status;
  const isStale = Boolean(report) && problems.length > 0;
  const messages = isStale
    ? [...problems, `These figures are ${formatDuration((Date.now() - reportTime) / 1000)} old`]
    : [...problems, ...(report?.problems ?? [])];
  const notices = messages.map((message) => el("p.notice", {}, message));
  metricsNode.classList.toggle("stale", isStale);
  if (!report) return setChildren(metricsNode, notices, renderMuted("Waiting for the first report."));
  const clickRates = clickSamples.slice(1).map(([time, clicks], previousIndex) => {
    const [previousTime, previousClicks] = clickSamples[previousIndex];
    return Math.max(clicks - previousClicks, 0) / (time - previousTime);
  });
  const rateTile = renderTile("Clicks a second", clickRates.length ? formatNumber(Math.round(clickRates.at(-1))) : "–");
  rateTile.append(renderSparkline(clickRates));
  setChildren(
    metricsNode,
    notices,
    el(
      "div.tiles",
      {},
      renderTile("Clicks", formatNumber(report.clicks), `${formatNumber(report.passed_over)} skipped`),
      rateTile,
      renderTile("Videos", formatNumber(report.videos), "In the catalogue"),
      renderTile("Rejected", formatNumber(report.rejected), "Records that could not be used"),
    ),
    renderCard("Workers", renderMuted(`Method: ${method}`), el("ol.workers", {}, renderWorkers(report, isStale))),
  );
}

function renderWorkers({ lag, model, problems }, isStale) {
  const modelDetails = model && [
    `Model ${model.id}, ${formatDuration(model.age_seconds)} old${model.pinned ? ", pinned" : ""}`,
    model.heldout_accuracy !== null &&
      `picks the more clicked of two videos ${formatPercent(model.heldout_accuracy)} of the time`,
    model.blend_precision !== null && `first five tags ${formatPercent(model.blend_precision)} right`,
  ];
  const renderStatusChip = (name) => {
    if (isStale) return el("span.chip.neutral", {}, "unknown");
    // A problem that begins with a worker's name applies to that worker; any other applies to all.
    const otherWorkers = Object.keys(WORKER_DESCRIPTIONS).filter((other) => other !== name);
    if (problems.some((problem) => !otherWorkers.includes(problem.split(" ")[0])))
      return el("span.chip.neutral", {}, "has a problem");
    if (lag[name]) return el("span.chip.neutral", {}, `${formatCount(lag[name], "record")} to go`);
    return el("span.chip.added", {}, "caught up");
  };
  return Object.entries(WORKER_DESCRIPTIONS).map(([name, description]) =>
    el(
      "li",
      {},
      el("h3", {}, name),
      renderStatusChip(name),
      renderMuted(description),
      name === "learn" && el("small", {}, modelDetails?.filter(Boolean).join(" · ") ?? "No model yet"),
    ),
  );
}

function renderSparkline(rates) {
  const maxRate = Math.max(...rates, 1);
  const bars = rates.map((rate, index) => `M${SPARKLINE_LENGTH - rates.length + index + 0.5} 1v${-rate / maxRate}`);
  const attributes = { viewBox: `0 0 ${SPARKLINE_LENGTH} 1`, preserveAspectRatio: "none", "aria-hidden": true };
  return el("svg.sparkline", attributes, el("path", { d: bars.join("") }));
}
