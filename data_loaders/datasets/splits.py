"""Seeded cuts for data that comes without a validation or test split."""

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Where
from data_loaders.datasets.labels import Labels

SPLITS = ("train", "val", "test", "database")
SPLIT_DTYPE = np.array(SPLITS).dtype
"""A string type that is wide enough for every split's name."""
# Each split that is cut takes a tenth of train, which gives the usual 80/10/10.
HELD_OUT_SHARE = 0.1
_HELD_OUT = {"test": "test", "val": "validation"}


def complete_splits(
    splits: np.ndarray | None, labels: Labels, seed: int, val_from_test: int = 0
) -> tuple[np.ndarray, list[str]]:
    """Cut the validation and test splits that the data lacks from its training rows.

    The cut is stratified, and takes only labelled rows. Where those are too few, it takes unlabelled rows at random.

    Args:
        splits: Each row's given split. An empty string, or None for all rows, means that none was given.
        labels: Each row's classes.
        seed: Decides which rows are cut.
        val_from_test: How many of the first test rows to make the validation split. No other test row ever moves.

    Returns:
        Each row's split, and a note on each decision.
    """
    if seed < 0:
        raise UserError(f"The seed must not be negative, and is {seed}.")
    given = np.full(len(labels), "") if splits is None else splits
    splits = np.where(given == "", "train", given).astype(SPLIT_DTYPE)
    notes = []
    if val_from_test:
        splits[_head_of_test(splits, val_from_test)] = "val"
        notes.append(f"The first {val_from_test:,} test rows are the validation split, and no longer test rows.")
    if (splits == "database").any() and not (splits == "train").any():
        if not (splits == "test").any():
            raise UserError("The data has a database, and neither train nor test rows. Mark its queries as test.")
        notes.append(
            "The data has a database and no train split, so it serves to evaluate and index, and not to train. "
            "To train, mark some rows as train."
        )

    cuts = _cut_held_out(splits, labels, np.random.default_rng(seed))
    if not (given != "").any() and set(cuts.values()) == {"stratified"}:
        return splits, [f"No splits were given: cut a stratified 80/10/10 with seed {seed}."]
    return splits, notes + [
        f"The data has no {_HELD_OUT[name]} split: cut {(splits == name).sum():,} training rows, {how}, "
        f"with seed {seed}."
        for name, how in cuts.items()
    ]


def splits_to_keep(splits: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Decide which of a dataset's splits stand when it is split anew by a seed.

    A database stands, and so do its queries. Training rows are often copies of database rows, and as queries they
    would retrieve themselves.

    Args:
        splits: Each row's present split.

    Returns:
        The split of each row that keeps its own and an empty string for the others, and a note if any row keeps it.
    """
    if not (splits == "database").any():
        return np.full(len(splits), ""), []
    note = "The database and its test queries were kept, and only the validation split was cut anew."
    return np.where(np.isin(splits, ("test", "database")), splits, ""), [note]


def check_classes(splits: np.ndarray, labels: Labels, where: Where, *, allow_unseen: bool = False) -> None:
    """Refuse classes that are most often a typing slip, or labels counted from 0 in one file and 1 in another.

    Args:
        splits: Each row's split.
        labels: Each row's classes.
        where: Locates a row's label, for the message.
        allow_unseen: Whether to accept a class that no training row has.
    """
    counts = labels.counts()

    def first_row(code: int) -> int:
        return int((labels.codes == code).any(axis=1).argmax())

    commonest: dict[str, int] = {}
    for code in np.argsort(-counts, kind="stable").tolist():
        name = labels.classes[code]
        # Single letters are exempt: in character recognition, "a" and "A" are two classes.
        if len(name) > 1 and (other := commonest.setdefault(name.casefold(), code)) != code:
            raise UserError(
                f"{where(first_row(code))}: the class {name!r} differs from {labels.classes[other]!r} only in case. "
                "Spell them alike, or give them distinct names."
            )

    training = labels[splits == "train"]
    unseen = np.flatnonzero((counts > 0) & (training.counts() == 0))
    if len(training) and len(unseen) and not allow_unseen:
        row = first_row(unseen[0])
        more = f" (nor are {len(unseen) - 1} more)" if len(unseen) > 1 else ""
        raise UserError(
            f"{where(row)}: the class {labels.classes[unseen[0]]!r} is in the {splits[row]} split "
            f"and not in train{more}.\nCorrect the label, or pass --allow-unseen-classes if that is meant."
        )


def _head_of_test(splits: np.ndarray, count: int) -> np.ndarray:
    if (splits == "val").any():
        raise UserError("The data has a validation split already: leave out --val-from-test.")
    test = np.flatnonzero(splits == "test")
    if not 0 < count < len(test):
        raise UserError(f"--val-from-test is {count:,}, and must leave some of the {len(test):,} test rows.")
    return test[:count]


def _cut_held_out(splits: np.ndarray, labels: Labels, rng: np.random.Generator) -> dict[str, str]:
    """Move training rows to each missing split, in place, and say how each was cut."""
    labelled_count = round(HELD_OUT_SHARE * ((splits == "train") & labels.labelled).sum())
    count = round(HELD_OUT_SHARE * (splits == "train").sum())
    cuts = {}
    for name in [name for name in _HELD_OUT if not (splits == name).any()]:
        training = splits == "train"
        unlabelled = np.flatnonzero(training & ~labels.labelled)
        if labelled_count and len(cut := _stratified_cut(training, labels, labelled_count, rng)):
            splits[cut], cuts[name] = name, "stratified"
        elif 0 < count <= len(unlabelled):
            splits[rng.permutation(unlabelled)[:count]], cuts[name] = name, "at random among the unlabelled"
        elif labelled_count:
            raise UserError(
                f"No class has a row to spare for the {_HELD_OUT[name]} split. Are the labels really classes?"
            )
    return cuts


def _stratified_cut(candidates: np.ndarray, labels: Labels, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` labelled rows, with each class in proportion, leaving at least one row of every class behind."""
    rows = rng.permutation(np.flatnonzero(candidates & labels.labelled))
    codes = labels.codes[rows]
    _, first_of_class = np.unique(codes, return_index=True)
    is_kept = np.zeros(len(rows), dtype=bool)
    is_kept[first_of_class // codes.shape[1]] = True

    # A multi-label row counts under its rarest class. Padding (-1) picks the infinite count appended last.
    sizes = np.append(labels[rows].counts(), np.inf)
    strata = codes[np.arange(len(rows)), sizes[codes].argmin(axis=1)]
    order = np.lexsort((is_kept, strata))
    _, starts, lengths = np.unique(strata[order], return_index=True, return_counts=True)
    # Spread each class's rows evenly over 0..1: the lowest `count` are then a proportional sample.
    quantile = (np.arange(len(rows)) - np.repeat(starts, lengths) + 0.5) / np.repeat(lengths, lengths)
    ranked = order[np.lexsort((order, quantile))]
    return rows[ranked[~is_kept[ranked]][:count]]
