"""Strings that exports write for a missing value. Read as values, they would link unrelated videos.

The set depends on the field: `NA` can be a video id, and `null` a query.
"""


def _expand_case_variants(*words: str) -> frozenset[str]:
    """Include the common letter cases, so that lookups need not lowercase each value."""
    return frozenset(form for w in words for form in (w, w.lower(), w.upper(), w.title()))


# Spreadsheet errors for a value that was evaluated as a formula, or for a failed lookup.
SPREADSHEET_ERRORS = frozenset(["#NAME?", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"])
_MARKERS = _expand_case_variants(
    *("", "-", "(not set)", "(not provided)", "(none)", "(other)", "(null)", "(blank)", "(empty)"),
    *("[none]", "<NA>", "<null>", "<nil>", "[object Object]", "Keyword not defined"),
)
_NULL_WORDS = _expand_case_variants("null", "none", "nil", "undefined", "NA", "N/A", "NaN", "NaT")

NO_VIDEO = _MARKERS | {"undefined"}
NO_TEXT = _MARKERS | SPREADSHEET_ERRORS
# Match-all queries, and the schema.org search template that crawlers request.
NO_QUERY = NO_TEXT | {"*", "*:*", "<empty search>", "{search_term_string}"}
# For fields in which these words cannot be real values, such as a time.
NO_VALUE = NO_TEXT | _NULL_WORDS | {"0000-00-00", "0000-00-00 00:00:00"}
NO_QUERY_ID = NO_VALUE | _expand_case_variants(
    "anonymous", "anon", "guest", "unknown", "00000000-0000-0000-0000-000000000000"
)
# Integer id columns mark a signed-out visitor with 0 or -1.
NO_VISITOR = NO_QUERY_ID | {"0", "-1", "0.0", "-1.0"}
# Among other tags, `null` or `NA` is a tag. Alone, it means no tags.
NO_TAGS = NO_VALUE | _expand_case_variants("no tags", "untagged")

# What Debezium writes for a long value that an update did not change, in text and in an array.
DEBEZIUM_UNAVAILABLE = ("__debezium_unavailable_value", ["__debezium_unavailable_value"])
