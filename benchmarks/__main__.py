"""Prints the tables of docs/benchmarks.md. Run it on an otherwise idle machine."""

import argparse
import functools
import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import csan_dist

Tables = dict[str, Callable[[], None]]


def module(name: str) -> ModuleType:
    """A benchmark is imported only if it runs, so that none needs the packages of another."""
    return importlib.import_module(f"benchmarks.{name}")


def on_generated_data(scratch: Path) -> Tables:
    return {
        "step": lambda: module("step").main(),
        "evaluation": lambda: module("evaluation").main(),
        "gpu": lambda: module("gpu").main(scratch),
        "epochs": lambda: module("epochs").main(scratch),
        "import": lambda: module("data_import").main(scratch),
        "raw-reading": lambda: module("raw_reading").main(scratch),
        "updates": lambda: module("updates").main(scratch),
        "serving-updates": lambda: module("serving_updates").main(scratch),
        "interfaces": lambda: module("interfaces").main(scratch),
    }


def on_real_data(data: Path, extracted_pascal: Path | None, scratch: Path) -> Tables:
    @functools.cache
    def folds(name: str) -> list[Path]:
        """A real set as datasets, one for each of its folds."""
        source = data / name.lower()
        columns = [f"{source}/folds.csv:fold{n}" for n in range(5)] if (source / "folds.csv").exists() else [None]
        datasets = [scratch / f"{name.lower()}-{n}" for n in range(len(columns))]
        for out, splits in zip(datasets, columns, strict=True):
            csan_dist.import_dataset([source / "features.npz"], out, splits=splits)
        return datasets

    def first(name: str) -> Path:
        return folds(name)[0]

    def all_sets() -> dict[str, list[Path]]:
        return {name: folds(name) for name in module("quality").TARGETS}

    return {
        "quality": lambda: module("quality").main(all_sets()),
        "goals": lambda: module("goals").main(data, scratch, extracted_pascal),
        "unseen": lambda: module("unseen").main(data, scratch),
        "commands": lambda: module("commands").main(first("Wikipedia"), scratch),
        "extraction": lambda: module("extraction").main(data, scratch),
        "encoders": lambda: module("encoder_quality").main(data, scratch),
        "search-text": lambda: module("extraction").text_search(data, scratch),
        "search": lambda: module("search").main(first("Corel5k"), first("Pascal"), scratch),
        "filters": lambda: module("search").wide(data / "ucm/features.npz", scratch),
        "serving": lambda: module("serving").main(data / "pascal/captions.csv", scratch),
        "tuning": lambda: module("tuning").main(first("Wikipedia"), first("Corel5k"), scratch),
        "campaigns": lambda: module("tuning").from_the_default(all_sets(), scratch),
        "closed-forms": lambda: module("closed_forms").main(scratch, first("Corel5k")),
        "few-labels": lambda: module("closed_forms").few_labels(folds("Pascal"), scratch),
        "clustering": lambda: module("clustering").quality(data, first("Corel5k"), first("Pascal"), scratch),
        "clustering-speed": lambda: module("clustering").speed(data, first("Corel5k"), scratch),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="the real data sets, as docs/benchmarks.md describes them")
    parser.add_argument("--extracted-pascal", type=Path, help="the dataset that `csan extract` made of Pascal")
    parser.add_argument("--only", help="table names with commas, such as step,quality")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tables = on_generated_data(Path(folder))
        if arguments.data:
            tables |= on_real_data(arguments.data, arguments.extracted_pascal, Path(folder))
        chosen = arguments.only.split(",") if arguments.only else list(tables)
        if missing := set(chosen) - set(tables):
            parser.error(f"no table {min(missing)}; with these arguments there are: {', '.join(tables)}")
        for name in chosen:
            tables[name]()


if __name__ == "__main__":
    main()
