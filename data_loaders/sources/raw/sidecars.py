"""Images as files, in folders or in shards, each with same-named files that hold its captions, class and columns."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location
from data_loaders.sources.raw.files import MAX_SIDECAR_BYTES, Key, Tree
from data_loaders.sources.raw.folder_names import read_folder_names
from data_loaders.sources.raw.listing import ImageCell, Listing, Problem, printable
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.templates import columns_in
from data_loaders.sources.table_cells import column_name, typed_table
from data_loaders.sources.table_files import record_columns

# An object store takes some tens of milliseconds to answer, so many small files are asked for at once.
_DOWNLOADS_AT_ONCE = 32


def read_tree(tree: Tree, source: Location, options: RawOptions, text_tree: Location | None = None) -> Listing:
    """Make a row of each image. Each line of its `.txt` file is a caption, `.cls` is its class, `.json` its columns.

    Args:
        tree: The files, among which is at least one image.
        source: The folder or shard, for messages.
        options: What the user said about the source.
        text_tree: A parallel tree of text files, if it lies outside the source.

    Returns:
        The rows.
    """
    keys, found = list(tree.images), _Sidecars(tree, is_gallery=options.is_gallery)
    files = [found.of(key, text_tree) for key in keys]
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        records = list((map if source.is_local else pool.map)(_record, files))
    images: list[ImageCell] = list(tree.images.values())
    problems = list(tree.problems)
    for row, record in enumerate(records):
        if isinstance(record, Problem) and options.is_gallery:
            problems.append(record)  # The image can be searched without it.
        elif isinstance(record, Problem):
            images[row] = Problem(str(images[row]), record.cause)
    cells = [{} if isinstance(record, Problem) else record for record in records]
    if not (options.is_gallery or options.text_column or any(record.get("text") for record in cells)):
        causes = (record.cause for record in records if isinstance(record, Problem))
        stem = posixpath.splitext(posixpath.basename(keys[0][1]))[0]
        raise UserError(
            next(causes, None)
            or f"No image has a text: {tree.images[keys[0]]}, for one, has no {stem}.txt with a caption "
            f"{f'under {text_tree}' if text_tree else 'beside it or in a parallel tree'}.\n"
            "Name the tree of texts with --texts, or give a caption table as the source."
        )

    columns = dict(record_columns(source, cells))
    columns.setdefault("text", pa.nulls(len(keys), pa.string()))
    finds_classes = not (options.is_gallery or options.label_column or "label" in columns)
    # A name that is not UTF-8 is reported with its image.
    folders = read_folder_names([printable(path) for _, path in keys], finds_classes=finds_classes)
    wanted = {name for role in ("text", "label", "id") for name in columns_in(options.column(role) or "")}
    derived = {name: names for name, names in folders.levels.items() if name in wanted}
    if folders.classes:
        derived["label"] = folders.classes
    if folders.splits and not options.is_gallery:
        derived["split"] = folders.splits
    columns = {(f"json_{name}" if column_name(name) in derived else name): column for name, column in columns.items()}
    table = typed_table(str(source), [*columns.items(), *((name, pa.array(names)) for name, names in derived.items())])
    table.notes.extend([] if options.is_gallery else folders.notes)
    unused = [*tree.others, *("".join(key) for key in tree.sidecars if key not in found.used)]
    return Listing(table, source, {"image": images}, problems, unused, is_folder=True)


class _Sidecars:
    """Finds the files that go with each image."""

    def __init__(self, tree: Tree, *, is_gallery: bool) -> None:
        self.used: set[Key] = set()
        self._tree = tree
        self._beside: dict[Key, dict[str, Key]] = defaultdict(dict)
        self._parallel: dict[tuple[str, ...], list[Key]] = defaultdict(list)
        image_folders = {(start, posixpath.dirname(path)) for start, path in tree.images}
        for start, path in tree.sidecars:
            stem, suffix = posixpath.splitext(path)
            self._beside[start, stem][suffix.lower()] = (start, path)
            if suffix.lower() == ".txt" and not is_gallery and (start, posixpath.dirname(path)) not in image_folders:
                for pattern in _with_any_one_folder(start, stem):
                    self._parallel[pattern].append((start, path))

    def of(self, image: Key, text_tree: Location | None) -> dict[str, tuple[str, bytes | Location]]:
        """By ending, each file's address and content. A text may also lie where one folder has another name."""
        start, path = image
        stem = posixpath.splitext(path)[0]
        keys = self._beside.get(image, {}) | self._beside.get((start, stem), {})
        if text_tree:
            keys.pop(".txt", None)
        elif ".txt" not in keys and self._parallel:
            fitting = [key for pattern in _with_any_one_folder(start, stem) for key in self._parallel.get(pattern, [])]
            if len(fitting) > 1:
                first, second = map("".join, fitting[:2])
                raise UserError(f"Both {first} and {second} fit {start}{path}. Name the tree of texts with --texts.")
            keys |= {".txt": fitting[0]} if fitting else {}
        self.used.update(keys.values())
        files = {suffix: ("".join(key), self._tree.sidecars[key]) for suffix, key in keys.items()}
        if text_tree and (text := text_tree / f"{stem}.txt").is_file():
            files[".txt"] = (str(text), text)
        return files


def _with_any_one_folder(start: str, stem: str) -> list[tuple[str, ...]]:
    parts = stem.split("/")
    return [(start, *parts[:depth], "*", *parts[depth + 1 :]) for depth in range(len(parts) - 1)]


def _record(files: dict[str, tuple[str, bytes | Location]]) -> dict[str, Any] | Problem:
    record: dict[str, Any] = {}
    for suffix, (address, file) in sorted(files.items()):
        try:
            text = _text_of(file)
            if suffix == ".cls":
                record["label"] = text.strip()
            elif suffix == ".json":
                record = _json_columns(json.loads(text)) | record
            else:
                record["text"] = text.splitlines()
        except UnicodeError:
            return Problem(address, f"{address} is not UTF-8 text. Save it as UTF-8.")
        except (OSError, ValueError, RecursionError) as error:
            return Problem(address, f"{address} cannot be read: {first_line(error).rstrip('.')}.")
    # img2dataset repeats the caption in the JSON file.
    caption = record.get("caption")
    if "text" not in record and caption:
        record["text"] = record.pop("caption")
    elif isinstance(caption, str) and _words([caption]) == _words(record.get("text", [])):
        del record["caption"]
    if isinstance(record.get("text"), str):
        record["text"] = [record["text"]]
    return record if _words(record.get("text") or []) else {key: cell for key, cell in record.items() if key != "text"}


def _words(texts: Sequence[Any]) -> list[str]:
    return [word for text in texts for word in str(text).split()]


def _json_columns(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"json": json.dumps(value)}


def _text_of(file: bytes | Location) -> str:
    if isinstance(file, Location):
        with file.open() as stream:
            file = bytes(stream.read(min(stream.size(), MAX_SIDECAR_BYTES + 1)))
    if len(file) > MAX_SIDECAR_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_SIDECAR_BYTES:,} bytes")
    return file.decode("utf-8-sig")
