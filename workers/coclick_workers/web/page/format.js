// String formatting.

export const formatNumber = (value) => value.toLocaleString("en");
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatPercentRange = (low, high) => `${Math.round(100 * low)}–${formatPercent(high)}`;
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

/** Return the URL fragment of a route, such as `#video=ID`. */
export const formatRoute = (route, subject) => `#${new URLSearchParams({ [route]: subject })}`;

export function formatDuration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}
