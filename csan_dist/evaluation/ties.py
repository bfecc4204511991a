"""Closed forms for ranking measures under ties. Each gives the exact mean over all orders of the tied items."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ties:
    """Where some scores stand in their queries' rankings. All fields are integer tensors of one shape."""

    ahead: Tensor
    """Gallery items with a strictly better score."""
    tied: Tensor
    """Gallery items with exactly this score."""
    relevant_ahead: Tensor
    """How many of those ahead are relevant to the query."""
    relevant_tied: Tensor
    """How many of the tied ones are relevant to the query."""

    def __getitem__(self, index: Any) -> Ties:
        return Ties(self.ahead[index], self.tied[index], self.relevant_ahead[index], self.relevant_tied[index])


def harmonic_numbers(largest: int, device: torch.device) -> Tensor:
    """1 + 1/2 + ... + 1/n for each n from 0 to `largest`, so that a sum of reciprocal ranks is one subtraction."""
    terms = 1 / torch.arange(largest + 1, dtype=torch.float64, device=device)
    terms[0] = 0
    return terms.cumsum(dim=0)


def precision_sum(ties: Ties, harmonic: Tensor) -> Tensor:
    """The expected sum of the precisions at the ranks of a tie's relevant items.

    Place j of the tie holds a relevant item with probability `relevant_tied / tied`. If it does, the places before it
    hold `(j - 1) * slope` further relevant items on average. Summing over j leaves a difference of harmonic numbers.

    Args:
        ties: The ties, none of them empty.
        harmonic: `harmonic_numbers` up to the gallery's size.
    """
    relevant = ties.relevant_tied.double()
    slope = (relevant - 1) / (ties.tied - 1).clamp_min(1)
    reciprocal_ranks = harmonic[ties.ahead + ties.tied] - harmonic[ties.ahead]
    offset = ties.relevant_ahead + 1 - slope * (ties.ahead + 1)
    return relevant / ties.tied * (slope * ties.tied + offset * reciprocal_ranks)


def average_precision_at(k: int, precision_ahead: Tensor, boundary: Ties, harmonic: Tensor) -> Tensor:
    """AP in the top k, for each query.

    It divides by the relevant items in the top k. That number depends on the order of the tie which holds rank k, so
    each possible number is weighted by its probability.

    Args:
        k: The cut-off, at most the gallery's size.
        precision_ahead: The sum of the precisions of the relevant items ahead of that tie, one for each query.
        boundary: That tie, one for each query.
        harmonic: `harmonic_numbers` up to the gallery's size.
    """
    tie = boundary[:, None]
    places = k - tie.ahead
    hits = torch.arange(int(torch.minimum(places, tie.relevant_tied).max()) + 1, device=places.device)
    total = precision_ahead[:, None] + precision_sum(Ties(tie.ahead, places, tie.relevant_ahead, hits), harmonic)
    probability = _probability_of_hits(hits, places, tie)
    return (probability * total / (tie.relevant_ahead + hits).clamp_min(1)).sum(dim=1) / probability.sum(dim=1)


def success_at(k: int, best: Ties) -> Tensor:
    """The probability that the top k holds a relevant item, given the tie of each query's best relevant item."""
    places = torch.minimum((k - best.ahead).clamp_min(0), best.tied)
    return 1 - _probability_of_hits(torch.zeros_like(places), places, best)


def whole_gallery(relevant: Tensor, gallery_size: int) -> Ties:
    """A random ranking is one tie of the whole gallery. `relevant` counts each query's relevant items."""
    none = torch.zeros_like(relevant)
    return Ties(none, none + gallery_size, none, relevant)


def random_average_precision(relevant: Tensor, gallery_size: int) -> Tensor:
    """The expected AP of a random ranking, for each count of `relevant` items."""
    harmonic = harmonic_numbers(gallery_size, relevant.device)
    return precision_sum(whole_gallery(relevant, gallery_size), harmonic) / relevant


def _probability_of_hits(hits: Tensor, places: Tensor, tie: Ties) -> Tensor:
    """The hypergeometric probability that the first `places` of a shuffled tie hold exactly `hits` relevant items."""
    ways = _log_choose(tie.relevant_tied, hits) + _log_choose(tie.tied - tie.relevant_tied, places - hits)
    return (ways - _log_choose(tie.tied, places)).exp()


def _log_choose(total: Tensor, chosen: Tensor) -> Tensor:
    """The logarithm of the binomial coefficient. Where there is no way to choose, `lgamma`'s poles make it -inf."""
    total, chosen = total.double(), chosen.double()
    return (total + 1).lgamma() - (chosen + 1).lgamma() - (total - chosen + 1).lgamma()
