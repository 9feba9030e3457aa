// DOM construction. Strings are only ever inserted as text nodes, never parsed as HTML.

export const $ = (selector) => document.querySelector(selector);

/**
 * Create an element: `el("a.chip", { href }, "text", ...)`. Attributes named `--*` set CSS custom
 * properties, and `on*` add event listeners. Children are handled as in `setChildren`.
 */
export function el(selector, attributes = {}, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const node = ["svg", "path"].includes(tagName)
    ? document.createElementNS("http://www.w3.org/2000/svg", tagName)
    : document.createElement(tagName);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("--")) node.style.setProperty(key, value);
    else if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  return setChildren(node, children);
}

/** Replace the children of `node`. Nested arrays are flattened and falsy values skipped. */
export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Call `render`, which replaces the contents of `node`, then restore focus and inner scroll offsets. */
export function preserveFocusAndScroll(node, render) {
  const getControlKey = (control) => control.getAttribute("href") ?? control.dataset.key;
  const focused = document.activeElement;
  const findMatchingControls = () =>
    [...node.querySelectorAll("a, button")].filter((control) => getControlKey(control) === getControlKey(focused));
  const findGroups = () => [...node.querySelectorAll("[role=group]")];
  const focusedIndex = findMatchingControls().indexOf(focused);
  const scrollOffsets = findGroups().map((group) => group.scrollTop);
  render();
  findGroups().forEach((group, index) => (group.scrollTop = scrollOffsets[index] ?? 0));
  if (focusedIndex >= 0) findMatchingControls()[focusedIndex]?.focus({ preventScroll: true });
}
