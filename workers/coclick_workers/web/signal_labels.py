"""Display labels for signals, shared by the web page and `coclick explain`."""

import json

SIGNAL_LABELS = {
    "words": "in its text",
    "queries": "in its queries",
    "text": "similar text",
    "clicks": "co-clicked",
    "two_hops": "two-hop co-clicks",
    "psvs": "learnt similarity",
    "tags": "shared tags",
    "ridge": "similar overall",
    "channel": "same channel",
    "channel_text": "similar text in its channel",
    "channel_clicks": "co-clicked in its channel",
    "category": "same category",
}


def get_signal_label(signal: str) -> str:
    """Return the label of `signal`, or its name with spaces if it has none.

    >>> get_signal_label("clicks"), get_signal_label("new_idea")
    ('co-clicked', 'new idea')
    """
    return SIGNAL_LABELS.get(signal, signal.replace("_", " "))


def build_javascript_module() -> str:
    """Return the source of an ES module that exports `SIGNAL_LABELS` as a `Map`."""
    return f"export const SIGNAL_LABELS = new Map({json.dumps(list(SIGNAL_LABELS.items()))});\n"
