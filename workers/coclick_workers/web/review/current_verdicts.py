"""The catalogue's verdicts, overlaid with saved ones that ingest has not yet applied."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from coclick.catalogue.videos import Catalogue
from coclick.events.records import Verdict

# An undo can match the catalogue, and so look applied, while the verdict it undoes is in flight.
_MIN_PENDING_SECONDS = 5


class _PendingVerdict(NamedTuple):
    verdict: Verdict
    # The catalogue's verdict at `saved_at`.
    previous_verdict: Verdict | None
    saved_at: float


class CurrentVerdicts:
    """Verdicts are keyed by canonical tag name, since a newly accepted tag may have no id yet."""

    def __init__(self, catalogue: Catalogue, clock: Callable[[], float]) -> None:
        self._catalogue, self._clock = catalogue, clock
        self._canonicalize = catalogue.vocabulary.canonicalize
        self._pending_by_slot: dict[int, dict[str, _PendingVerdict]] = {}

    def get_video_verdicts(self, slot: int) -> dict[str, Verdict]:
        """Return the video's verdicts by canonical tag name, excluding cleared ones."""
        pending = {name: item.verdict for name, item in self._pending_by_slot.get(slot, {}).items()}
        verdicts = self._get_stored_verdicts(slot) | pending
        return {name: verdict for name, verdict in verdicts.items() if verdict.verdict != "clear"}

    def get_verdict(self, slot: int, tag: str) -> Verdict | None:
        return self.get_video_verdicts(slot).get(self._canonicalize(tag))

    def add_pending(self, saved_verdicts: Iterable[tuple[int, Verdict]]) -> None:
        """Overlay `(slot, verdict)` pairs that have just been written to the sink."""
        for slot, verdict in saved_verdicts:
            name = self._canonicalize(verdict.tag)
            previous_verdict = self._get_stored_verdicts(slot).get(name)
            pending = self._pending_by_slot.setdefault(slot, {})
            pending[name] = _PendingVerdict(verdict, previous_verdict, self._clock())

    def prune_pending(self) -> None:
        """Remove the pending verdicts that the catalogue has applied or superseded."""
        for slot, pending in list(self._pending_by_slot.items()):
            stored_verdicts = self._get_stored_verdicts(slot)
            for name, (verdict, previous_verdict, saved_at) in list(pending.items()):
                stored = stored_verdicts.get(name)
                stored_decision = stored.verdict if stored else "clear"
                is_applied = stored != previous_verdict or verdict.verdict == stored_decision
                if is_applied and self._clock() - saved_at > _MIN_PENDING_SECONDS:
                    del pending[name]
            if not pending:
                del self._pending_by_slot[slot]

    def _get_stored_verdicts(self, slot: int) -> dict[str, Verdict]:
        verdicts = self._catalogue.reviews.verdicts.get(slot, {}).values()
        return {self._canonicalize(verdict.tag): verdict for verdict in verdicts}
