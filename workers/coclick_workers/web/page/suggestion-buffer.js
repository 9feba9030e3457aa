// The suggestions leased to this page. The server assigns them to no other editor while the lease lasts.

import { postJson } from "./api.js";
import { getPairKey, isPending } from "./verdicts.js";

const RENEW_INTERVAL_MS = 10_000;
const RETRY_DELAY_MS = 3000;
const MAX_SKIPPED_ITEMS = 500;
// The id survives a reload, so that the new page replaces the old page's lease. It is stored only
// on pagehide, because a duplicated tab would otherwise inherit it.
const clientId = sessionStorage.clientId ?? crypto.getRandomValues(new Uint32Array(2)).join("");
sessionStorage.removeItem("clientId");
addEventListener("pagehide", () => (sessionStorage.clientId = clientId));

const toPair = ({ video, tag }) => [video, tag];

export class SuggestionBuffer {
  items = [];
  // The last request's error, if it failed.
  error = null;
  // Whether the last request for more suggestions returned none.
  exhausted = false;
  #skippedItems = [];
  #requestQueue = Promise.resolve();
  #renewalTimer = 0;

  /**
   * `tag` restricts suggestions to one tag, unless null. The lease is renewed while `node` is in the
   * document. `getRefillCount()` returns how many suggestions to request, and `onChange()` is called
   * when `items`, `error` or `exhausted` may have changed.
   */
  constructor({ tag, node, getRefillCount, onChange }) {
    Object.assign(this, { tag, node, getRefillCount, onChange });
  }

  /** Request more suggestions and renew the lease, after any request in flight. */
  refill({ onlyIfNeeded = false } = {}) {
    this.#requestQueue = this.#requestQueue.then(() => (!onlyIfNeeded || this.getRefillCount()) && this.#fetchSuggestions());
  }

  /** Remove `items`, and exclude them from later requests. */
  skipItems(items) {
    this.items = this.items.filter((item) => !items.includes(item));
    this.#skippedItems = [...this.#skippedItems, ...items].slice(-MAX_SKIPPED_ITEMS);
  }

  async #fetchSuggestions() {
    clearTimeout(this.#renewalTimer);
    const [limit, previousError] = [this.getRefillCount(), this.error];
    const leasedItems = this.items.filter((item) => !item.verdict && !isPending(item));
    const skippedItems = [...this.#skippedItems, ...this.items.filter((item) => !leasedItems.includes(item))];
    try {
      const request = { seat: clientId, limit, tag: this.tag, holding: leasedItems.map(toPair), skipped: skippedItems.map(toPair) };
      const { suggestions, gone: expiredPairs } = await postJson("review/suggestions", request);
      const expiredKeys = new Set(expiredPairs.map(([video, tag]) => getPairKey({ video, tag })));
      for (const item of leasedItems) item.expired = !item.verdict && expiredKeys.has(getPairKey(item));
      this.items.push(...suggestions);
      this.error = null;
      if (limit) this.exhausted = !suggestions.length;
      if (limit || expiredKeys.size || previousError) this.onChange();
    } catch (error) {
      this.error = error;
      this.onChange();
    }
    if (!this.error?.permanent) this.#scheduleRenewal(this.error ? RETRY_DELAY_MS : RENEW_INTERVAL_MS);
  }

  #scheduleRenewal(delay) {
    this.#renewalTimer = setTimeout(() => {
      if (this.node.isConnected) document.hidden ? this.#scheduleRenewal(RETRY_DELAY_MS) : this.refill();
    }, delay);
  }
}
