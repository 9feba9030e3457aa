// A graph of a video's co-clicked neighbours. Coordinates are percentages of the container.

import { renderCard, renderMuted, renderText } from "./components.js";
import { el, setChildren } from "./dom.js";
import { formatNumber, formatRoute } from "./format.js";
import { createIdShortener, renderMiddleEllipsis } from "./video-labels.js";

/** Return the graph's `card`, and `highlightTag(tag)`, which marks the neighbours that were given `tag`. */
export function createNeighbourhoodGraph({ neighbours }, isNarrow) {
  const legend = el("p.legend");
  if (!neighbours.length) {
    const message = renderMuted("No other video has been clicked for the same query or in the same session.");
    return { card: renderCard("Click neighbourhood", null, message), highlightTag() {} };
  }
  const sideCount = isNarrow ? 1 : 2;
  const rowCount = Math.ceil(neighbours.length / sideCount);
  const [centreX, minDistance, distanceRange] = isNarrow ? [4, 16, 14] : [50, 12, 18];
  const maxCoClicks = Math.max(...neighbours.map((neighbour) => neighbour.co_clicks));
  const shortenId = createIdShortener(neighbours);
  const items = neighbours.map((neighbour, rank) => {
    const { similarity, co_clicks: coClicks, estimated } = neighbour;
    const direction = rank % sideCount ? -1 : 1;
    const x = centreX + direction * (minDistance + distanceRange * (1 - similarity / neighbours[0].similarity));
    const y = (100 * (getRowIndex(Math.floor(rank / sideCount), rowCount, isNarrow) + 0.5)) / rowCount;
    const controlX = (centreX + x) / 2;
    const edge = el("path", {
      d: `M${centreX} 50 C${controlX} 50 ${controlX} ${y} ${x} ${y}`,
      "stroke-width": 1 + (6 * coClicks) / maxCoClicks,
    });
    const title = `${neighbour.title}\n${neighbour.video}`.trim();
    const node = el(
      `a.node.${direction > 0 ? "right" : "left"}`,
      { href: formatRoute("video", neighbour.video), "--x": `${x}%`, "--y": `${y}%`, title },
      renderMiddleEllipsis(neighbour.title || shortenId(neighbour.video)),
      el("small", {}, `similarity ${similarity.toFixed(2)} · ${estimated ? "about " : ""}${formatNumber(coClicks)} in common`),
    );
    return { neighbour, edge, node };
  });
  const svgAttributes = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  const graph = el(
    "div.neighbourhood",
    { "--row-count": Math.max(rowCount, 2) },
    el("svg", svgAttributes, items.map((item) => item.edge)),
    el("span.centre", { "--x": `${centreX}%`, title: "This video" }),
    items.map((item) => item.node),
  );
  return {
    card: renderCard("Click neighbourhood", legend, graph),
    highlightTag({ tag, neighbours: taggedIds }) {
      for (const { neighbour, edge, node } of items) {
        const hasTag = taggedIds.includes(neighbour.video);
        edge.classList.toggle("has-tag", hasTag);
        node.classList.toggle("has-tag", hasTag);
      }
      setChildren(
        legend,
        el("span.legend-key", {}, "was given ", el("b", {}, renderText(tag))),
        el("span", {}, "Nearer is more similar; thicker has more queries and sessions in common"),
      );
    },
  };
}

/** Rows are filled from the middle outwards in the two-sided layout, and top-down in the narrow one. */
function getRowIndex(rank, rowCount, isNarrow) {
  const middleIndex = Math.floor((rowCount - 1) / 2);
  return isNarrow ? rank : middleIndex + (rank % 2 ? 1 : -1) * Math.ceil(rank / 2);
}
