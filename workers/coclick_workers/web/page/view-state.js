// UI state that is not in the URL. Each history entry stores a copy, so Back and reload restore it.

/**
 * `videos` and `tags` hold the state of the two lists, and `detail` that of the detail pane: such as
 * `query`, `pageCount` and `scrollTop`. `autoSelected` is true if the detail pane shows the list's
 * first row by default, not by the user's selection.
 */
export let viewState = { videos: {}, tags: {}, detail: {}, autoSelected: false, ...history.state };

export function updateViewState(pane, changes) {
  Object.assign(viewState[pane], changes);
  history.replaceState(viewState, "");
}

/** Go to `url`, resetting the detail pane's state and keeping that of the lists. */
export function navigate(url, { replace = false, autoSelected = false } = {}) {
  viewState = { ...viewState, detail: {}, autoSelected };
  history[replace ? "replaceState" : "pushState"](viewState, "", url);
}

/** Load the current history entry's state. An entry for a manually entered URL has none. */
export function restoreViewState() {
  if (history.state) viewState = history.state;
  else navigate(location.href, { replace: true });
}
