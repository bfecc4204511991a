"""Seeded, stratified cuts for data that comes without a validation or test split."""

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Where
from data_loaders.datasets.labels import Labels

SPLITS = ("train", "val", "test", "database")
HELD_OUT_SHARE = 0.1


def complete_splits(
    splits: np.ndarray | None, labels: Labels, seed: int, val_from_test: int = 0
) -> tuple[np.ndarray, list[str]]:
    """Each row's split, and a note on each cut that was made. Test rows move only if `val_from_test` asks."""
    if seed < 0:
        raise UserError(f"The seed must not be negative, and is {seed}.")
    given = set() if splits is None else set(splits.tolist()) - {""}
    splits = splits.astype("<U5") if splits is not None and given else np.full(len(labels), "train")
    notes = []
    if val_from_test:
        splits[_head_of_test(splits, val_from_test)] = "val"
        notes.append(f"The first {val_from_test:,} test rows are the validation split, and no longer test rows.")

    rng = np.random.default_rng(seed)
    count = round(HELD_OUT_SHARE * ((splits == "train") & labels.labelled).sum())
    for name, spoken in (("test", "test"), ("val", "validation")):
        if count and not (splits == name).any():
            cut = _stratified_cut(splits == "train", labels, count, rng)
            if not len(cut):
                raise UserError(f"No class has a row to spare for the {spoken} split. Are the labels really classes?")
            splits[cut] = name
            notes.append(
                f"The data has no {spoken} split: cut {len(cut):,} training rows, stratified, with seed {seed}."
            )
    if notes and not given:
        notes = [f"No splits were given: cut a stratified 80/10/10 with seed {seed}."]
    return splits, notes


def check_classes(splits: np.ndarray, labels: Labels, where: Where, *, allow_unseen: bool = False) -> None:
    """Refuse classes that are most often a typing slip, or labels counted from 0 in one file and 1 in another."""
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
