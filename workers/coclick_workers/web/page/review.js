// The review view: the queue or a batch for one tag, and the precision measured by editors.

import { getJson } from "./api.js";
import { renderCard, renderConfidenceInterval, renderMuted, renderText } from "./components.js";
import { el } from "./dom.js";
import { formatCount, formatNumber, formatPercent, formatPercentRange } from "./format.js";
import { mountView } from "./live-view.js";
import { openBatch } from "./review-batch.js";
import { openQueue } from "./review-queue.js";
import { getVerdictSink, renderEditorNameInput, renderVerdictLog } from "./verdicts.js";

const SINK_DESCRIPTIONS = {
  kafka: "A verdict is saved once Kafka has it.",
  file: "A verdict is saved once it is in the file of verdicts.",
  memory: "This is the demo: verdicts last until it stops.",
};

export const createReviewView = (tag) => ({
  load: async (signal) => ({ verdictSink: await getVerdictSink(signal) }),
  render({ verdictSink }) {
    const findingsNode = el("section.findings");
    mountView(findingsNode, { load: (signal) => getJson("review/findings", {}, signal), render: renderFindings });
    const title = el("h1", {}, "Review", tag && [" ", el("span.subject", {}, renderText(tag))]);
    if (!verdictSink) return [title, renderCard("This server is read-only", null, renderReadOnlyHelp()), findingsNode];
    const subtitle = tag ? el("a.plain", { href: "#review" }, "← All tags") : "The suggestions most worth a look.";
    return [
      el("div.heading", {}, title, renderEditorNameInput()),
      el("p.metadata", {}, subtitle, el("span", {}, SINK_DESCRIPTIONS[verdictSink])),
      tag ? openBatch(tag) : openQueue(),
      findingsNode,
      renderVerdictLog(),
    ];
  },
});

const renderReadOnlyHelp = () =>
  renderMuted(
    "To accept and reject tags here, start it with ",
    el("code", {}, "coclick serve --review"),
    ", or on files with ",
    el("code", {}, "coclick tag --serve --verdicts FILE"),
    ".",
  );

function renderFindings({ verdicts, judged, accepted, precision, low, high }) {
  const estimate = judged > 0 && [
    el("p", {}, el("strong", {}, formatPercent(precision)), ` of published suggestions are right, likely ${formatPercentRange(low, high)}`),
    renderConfidenceInterval({ precision, low, high }),
  ];
  const explanation = judged
    ? `Editors accepted ${formatNumber(accepted)} of the ${formatNumber(judged)} that were drawn at random. The range is a 95% interval, and narrows as they judge more.`
    : "Not known yet. About one in ten of the queue is drawn at random from what is published, and verdicts on those give the figure.";
  return renderCard("Precision that editors find", renderMuted(`${formatCount(verdicts, "verdict")} in all`), estimate, renderMuted(explanation));
}
