"""The user's own queries, with graded judgements of which items are relevant."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from csan_dist.evaluation import ranking
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.sources.tables import read_table

DEPTH = 10
_COLUMN_SYNONYMS = {
    "query": ["queries", "text", "query_text", "search"],
    "id": ["ids", "relevant", "relevant_id", "relevant_ids", "item", "item_id", "image_id"],
    "grade": ["grades", "relevance", "rating", "score"],
}

Judgements = dict[str, dict[str, float]]
"""For each query's text, the grade of each judged id. A grade of 0 means that the item is not relevant."""


def read_judgements(path: Address, known_ids: Sequence[str]) -> Judgements:
    """Reads a table with the columns `query`, `id` and optionally `grade`.

    Args:
        path: The table. A cell may hold several ids between `|` signs. A blank query repeats the one above it, as
            under a merged cell. Without a `grade` column, each listed id has the grade 1.
        known_ids: The ids of the items that can be found. Any other is refused.
    """
    table, known = read_table(path, ["query", "id"], _COLUMN_SYNONYMS), set(known_ids)
    grades = table.columns.get("grade", ["1"] * len(table))
    judgements: Judgements = {}
    query = ""
    for row, (text, cell) in enumerate(zip(table["query"], table["id"], strict=True)):
        if not (query := " ".join(text.split()) or query):
            raise UserError(f"{table.where(row)}: the query is empty.")
        grade, judged = _parse_grade(grades[row], table.where(row)), judgements.setdefault(query, {})
        for item in [cell] if cell in known else [part.strip() for part in cell.split("|")]:
            if item not in known:
                raise UserError(
                    f"{table.where(row)}: no image has the id {item!r}. The dataset's look like {known_ids[0]!r}."
                )
            if judged.setdefault(item, grade) != grade:
                raise UserError(f"{table.where(row)}: {item!r} already has the grade {judged[item]:g} for this query.")
    if unanswerable := [query for query, judged in judgements.items() if not any(judged.values())]:
        raise UserError(f"{path}: the query {unanswerable[0]!r} has no item with a grade above 0. Leave it out.")
    return judgements


def score_judged(queries: Tensor, gallery: Tensor, grades: Sequence[Mapping[int, float]]) -> dict[str, list[float]]:
    """nDCG and precision in the top 10, as their means over all orders of tied items.

    Args:
        queries: The queries' vectors.
        gallery: The gallery's vectors.
        grades: For each query, the grades of its judged gallery rows.

    Returns:
        `ndcg_at_10` and `precision_at_10`, each with a value for each query.
    """
    ranks = torch.arange(1, DEPTH + 1, dtype=torch.float64)
    discounts = {"ndcg_at_10": 1 / (ranks + 1).log2(), "precision_at_10": torch.full_like(ranks, 1 / DEPTH)}
    summed = {name: torch.cat([ranks.new_zeros(1), values.cumsum(dim=0)]) for name, values in discounts.items()}
    figures: dict[str, list[float]] = {name: [] for name in discounts}
    for rows, block in ranking.distance_blocks(queries, gallery):
        for distances, judged in zip(block, grades[rows], strict=True):
            own, gains = distances[list(judged)], ranks.new_tensor(list(judged.values()))
            ranked = ranking.sort_rows(distances[None])[0]
            ahead, through = (torch.searchsorted(ranked, own, right=right).cpu() for right in (False, True))
            # A tied item is equally likely at each of its tie's ranks, so it gets their mean discount.
            weight = {
                name: (sums[through.clamp_max(DEPTH)] - sums[ahead.clamp_max(DEPTH)]) / (through - ahead)
                for name, sums in summed.items()
            }
            best = gains.sort(descending=True).values[:DEPTH]
            figures["ndcg_at_10"].append(
                float(gains @ weight["ndcg_at_10"] / (best @ discounts["ndcg_at_10"][: len(best)]))
            )
            figures["precision_at_10"].append(float(weight["precision_at_10"][gains > 0].sum()))
    return figures


def _parse_grade(cell: str, where: str) -> float:
    try:
        grade = float(cell.replace(",", "."))
    except ValueError:
        grade = math.nan
    if not 0 <= grade < math.inf:
        raise UserError(f"{where}: the grade is {cell!r}, and should be a number from 0 up.")
    return grade
