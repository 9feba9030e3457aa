"""Precision according to editors' verdicts on a random sample of the published suggestions."""

from typing import NamedTuple

from coclick.catalogue.videos import Catalogue
from coclick.evaluation.reliability import Reliability


class Precision(NamedTuple):
    judged: int
    accepted: int
    # None before the first verdict. `low` and `high` bound its 95% confidence interval.
    precision: float | None
    low: float
    high: float


def compute_editor_precision(catalogue: Catalogue) -> Precision:
    reviews = catalogue.reviews
    decisions = [reviews.verdicts[slot][tag].verdict for slot, tag in reviews.get_sampled_pairs()]
    accepted_count = decisions.count("accept")
    estimate = Reliability.from_counts(len(decisions), accepted_count, held=0)
    return Precision(
        len(decisions), accepted_count, estimate.precision, estimate.low, estimate.high
    )
