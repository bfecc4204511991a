"""Seeded, stratified cuts for data that comes without a validation or test split."""

import numpy as np

from data_loaders.labels import Labels

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.1


def complete_splits(splits: np.ndarray | None, labels: Labels, seed: int) -> tuple[np.ndarray, list[str]]:
    """Each row's split, and a note on each cut that was made. Test rows are never moved."""
    rng = np.random.default_rng(seed)
    notes = []
    if splits is None:
        splits = np.full(len(labels), "train")
        count = round(HELD_OUT_SHARE * labels.labelled.sum())
        for name in ("test", "val"):
            splits[_stratified_cut(splits == "train", labels, count, rng)] = name
        notes.append(f"The data has no splits: cut a stratified 80/10/10 with seed {seed}.")
    elif not (splits == "val").any():
        splits = splits.astype("<U5")
        training = splits == "train"
        cut = _stratified_cut(training, labels, round(HELD_OUT_SHARE * (training & labels.labelled).sum()), rng)
        splits[cut] = "val"
        notes.append(f"The data has no validation split: cut {len(cut)} training rows, stratified, with seed {seed}.")
    return splits, notes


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
