// Entry point: routing and keyboard handling. Routes are URL fragments, such as #videos or #video=ID.

import { renderMuted } from "./components.js";
import { $, setChildren } from "./dom.js";
import { mountView, unmountView } from "./live-view.js";
import { createPipelineView, startStatusPolling } from "./pipeline.js";
import { createReviewView } from "./review.js";
import { createTagList, createTagView } from "./tags.js";
import { createVideoList, createVideoView } from "./videos.js";
import { navigate, restoreViewState, updateViewState, viewState } from "./view-state.js";

const DEBOUNCE_MS = 120;
const ROUTES = [
  { name: "videos", itemName: "video", placeholder: "Search titles, tags and ids", createList: createVideoList, createView: createVideoView },
  { name: "tags", itemName: "tag", placeholder: "Filter tags", createList: createTagList, createView: createTagView },
  { name: "review", createView: createReviewView },
  { name: "pipeline", createView: createPipelineView },
];
const [searchInput, listPane, detailPane] = [$("#search"), $("#list"), $("#detail")];
const narrowScreen = matchMedia("(max-width: 820px)");
// `subject` is the value in the fragment: a video id, a tag, or "".
let [currentRoute, subject] = [null, ""];
// The `getListKey` of the loaded list, so that following one of its links does not reload it.
let loadedListKey = null;
let [searchTimer, scrollTimer] = [0, 0];

const parseHash = (hash) => [...new URLSearchParams(hash.slice(1))][0] ?? ["", ""];
const getListKey = ({ name }) => JSON.stringify([name, viewState[name]], ["query", "order", "pageCount"]);

function renderRoute() {
  [searchTimer, scrollTimer].forEach(clearTimeout);
  const [routeName] = parseHash(location.hash);
  currentRoute = ROUTES.find(({ name, itemName }) => [name, itemName].includes(routeName)) ?? ROUTES[0];
  // A narrow screen shows only one pane, so it has no automatic selection.
  if (viewState.autoSelected && narrowScreen.matches) navigate(`#${currentRoute.name}`, { replace: true });
  [, subject] = parseHash(location.hash);
  for (const tab of document.querySelectorAll("nav a")) {
    tab.setAttribute("aria-current", tab.hash === `#${currentRoute.name}` && "page");
  }
  document.body.dataset.pane = currentRoute.createList && !subject ? "list" : "detail";
  $("#sidebar").hidden = !currentRoute.createList;
  loadDetail();
  if (!currentRoute.createList) return;
  searchInput.value = viewState[currentRoute.name].query ?? "";
  searchInput.placeholder = searchInput.ariaLabel = currentRoute.placeholder;
  if (loadedListKey === getListKey(currentRoute)) {
    if (!subject) selectFirstRow();
    return restoreListPosition();
  }
  setChildren(listPane);
  loadList();
}

/** Load the list. Passing `changes` to its state, such as a new query, resets paging and scrolling. */
async function loadList(changes) {
  if (changes) updateViewState(currentRoute.name, { ...changes, pageCount: 1, scrollTop: 0 });
  const route = currentRoute;
  loadedListKey = null;
  const onRendered = () => {
    loadedListKey = getListKey(route);
    if (!subject) selectFirstRow();
    highlightCurrentRow();
  };
  if (!(await mountView(listPane, route.createList(loadList), onRendered))) return;
  if (changes && viewState.autoSelected) selectFirstRow();
  restoreListPosition();
}

function restoreListPosition() {
  listPane.scrollTop = viewState[currentRoute.name]?.scrollTop ?? 0;
  highlightCurrentRow();
}

/** Open the first row as the default selection, and put it in the URL. */
function selectFirstRow() {
  if (narrowScreen.matches || !currentRoute.createList) return;
  const hash = listPane.querySelector("a.row")?.hash ?? `#${currentRoute.name}`;
  if (hash === location.hash) return;
  navigate(hash, { replace: true, autoSelected: true });
  [, subject] = parseHash(hash);
  loadDetail();
}

async function loadDetail() {
  document.title = "coclick";
  if (currentRoute.createList && !subject) {
    unmountView(detailPane);
    return setChildren(detailPane, renderMuted(`A ${currentRoute.itemName} from the list opens here.`));
  }
  const onRendered = () => (document.title = `${$("h1").textContent} · coclick`);
  if (!(await mountView(detailPane, currentRoute.createView(subject, narrowScreen.matches), onRendered))) return;
  detailPane.scrollTop = viewState.detail.scrollTop ?? 0;
  // The focused link may have been removed with the previous view.
  const focused = document.activeElement;
  const isFocusLost = focused === document.body || !focused.checkVisibility();
  if (isFocusLost && subject && !viewState.autoSelected) detailPane.focus({ preventScroll: true });
}

function highlightCurrentRow() {
  for (const row of listPane.querySelectorAll("a.row")) {
    row.setAttribute("aria-current", parseHash(row.hash)[1] === subject);
  }
}

function saveScrollPositions() {
  for (const [pane, node] of [[currentRoute.name, listPane], ["detail", detailPane]]) {
    if (node.checkVisibility() && !node.ariaBusy) updateViewState(pane, { scrollTop: node.scrollTop });
  }
}

function handleClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  saveScrollPositions();
  navigate(link.hash, { replace: link.hash === location.hash });
  renderRoute();
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const focusTargets = [searchInput, ...listPane.querySelectorAll("a.row")];
  const focusedIndex = focusTargets.indexOf(document.activeElement);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && !event.target.matches("input")) searchInput.select();
  else if (step && focusedIndex >= 0) focusTargets[focusedIndex + step]?.focus();
  else if (event.key === "Enter" && focusedIndex === 0) openFirstMatch();
  else if (event.key === "ArrowRight" && focusedIndex > 0) detailPane.focus();
  else if (!triggerShortcut(event)) return;
  event.preventDefault();
}

/**
 * Click the visible control whose `aria-keyshortcuts` lists the key, and return whether there is one.
 * Auto-repeat of character keys is ignored, so that holding one does not submit several verdicts.
 */
function triggerShortcut({ key, shiftKey, repeat, target }) {
  if (target.matches("input") || $("dialog[open]") || detailPane.ariaBusy || (repeat && key.length === 1)) return false;
  const shortcut = `${shiftKey ? "Shift+" : ""}${key}`.toLowerCase();
  const control = [...detailPane.querySelectorAll("[aria-keyshortcuts]")].find(
    (node) => node.ariaKeyShortcuts.toLowerCase().split(" ").includes(shortcut) && node.checkVisibility(),
  );
  control?.click();
  return Boolean(control);
}

async function openFirstMatch() {
  clearTimeout(searchTimer);
  await loadList({ query: searchInput.value });
  listPane.querySelector("a.row")?.click();
}

searchInput.addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(loadList, DEBOUNCE_MS, { query: searchInput.value });
});
for (const pane of [listPane, detailPane]) {
  pane.addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(saveScrollPositions, DEBOUNCE_MS);
  });
}
addEventListener("click", handleClick);
addEventListener("keydown", handleKeyDown);
addEventListener("popstate", () => {
  restoreViewState();
  renderRoute();
});
narrowScreen.addEventListener("change", renderRoute);
renderRoute();
startStatusPolling();
