// A list with a "Show more" button.

import { el } from "./dom.js";
import { updateViewState, viewState } from "./view-state.js";

const PAGE_SIZE = 50;

const hasMorePages = (pages) => PAGE_SIZE * pages.length < pages.at(-1).total;

/**
 * Return `load` and `render` functions that show `viewState[pane].pageCount` pages.
 * `fetchPage({ limit, offset }, signal)` resolves to `{ rows, total }` plus any other data for the view.
 */
export function createPaginator(pane, fetchPage) {
  let cachedPages = [];
  return {
    async load(signal) {
      // Only "Show more" reuses loaded pages. Any other load fetches them all again.
      const pages = cachedPages;
      cachedPages = [];
      do pages.push(await fetchPage({ limit: PAGE_SIZE, offset: PAGE_SIZE * pages.length }, signal));
      while (pages.length < (viewState[pane].pageCount ?? 1) && hasMorePages(pages));
      return pages;
    },
    /** `renderRows(rows)` must return one link element per row. */
    render(pages, reload, renderRows) {
      const rows = pages.flatMap((page) => page.rows);
      const list = el("div.paged", {}, renderRows(rows));
      const onclick = async () => {
        const container = list.closest("#list, #detail");
        cachedPages = [...pages];
        updateViewState(pane, { pageCount: pages.length + 1 });
        if (await reload()) container.querySelector(".paged")?.children[rows.length]?.focus();
      };
      return [list, hasMorePages(pages) && el("button.show-more", { type: "button", "data-key": "more", onclick }, "Show more")];
    },
  };
}
