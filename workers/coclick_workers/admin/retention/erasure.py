"""Erase users, sessions and queries from the store on request."""

from collections.abc import Iterable

from coclick.events.identity import hash_query_variants, to_visitor_id
from coclick.formats.parsing.queries import decode_query
from coclick.store.retention.cleanup import RetentionCutoffs
from coclick.store.tables import edges
from coclick.store.tables.rules import RuleKind
from coclick_workers.admin.retention.pruning import clean_store
from coclick_workers.runtime.deployment import Deployment


def erase_personal_data(
    deployment: Deployment, users: Iterable[str], sessions: Iterable[str], queries: Iterable[str]
) -> None:
    """Append erasure rules, then delete the matching data from the store.

    The rules are appended first, so that ingest drops matching clicks, live or replayed.
    """
    hasher, control = deployment.hasher, deployment.control
    visitor_keys = [*map(hasher.hash_user, users), *map(hasher.hash_session, sessions)]
    # Ingest stores a URL-encoded query decoded.
    spellings = dict.fromkeys(form for query in queries for form in (query, decode_query(query)))
    hashed_queries = list(map(hasher.hash_and_redact_query, spellings))
    subjects: list[tuple[RuleKind, str | int]] = [
        ("visitor", to_visitor_id(key)) for key in visitor_keys
    ]
    subjects += [("context", key) for key in (*visitor_keys, *(key for key, _ in hashed_queries))]
    subjects += [("variants", hash_query_variants(text)) for _, text in hashed_queries if text]
    deployment.record_erasure_key()
    control.append_rules(subjects)
    if hashed_queries:
        # Edges identify a query only by its key, so each stored spelling needs its own rule.
        rules, stored_queries = control.rules, edges.scan_queries(deployment.store)
        variant_keys = {
            key for key, text in stored_queries if rules.is_erased(key, text)
        } - rules.erased_contexts
        control.append_rules(("context", key) for key in sorted(variant_keys))
    for _ in clean_store(deployment, RetentionCutoffs()):
        pass
