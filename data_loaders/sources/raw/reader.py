"""The one reader of raw sources, which tells their containers apart."""

import gc
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from pyarrow import fs

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.sources import table_files
from data_loaders.sources.image_names import is_image_name
from data_loaders.sources.raw import roles
from data_loaders.sources.raw.caption_lists import read_caption_list
from data_loaders.sources.raw.files import SIDECAR_SUFFIXES, Tree, visible_files
from data_loaders.sources.raw.folder_names import splits_named
from data_loaders.sources.raw.frames import read_frame
from data_loaders.sources.raw.images import MAX_IMAGE_BYTES, FileImage
from data_loaders.sources.raw.json_captions import read_json_captions
from data_loaders.sources.raw.listing import Listing, NoHeaderError, Problem
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.parquet import packed_in_parquet, read_parquet
from data_loaders.sources.raw.rows import Rows, joined, rows_of
from data_loaders.sources.raw.shards import SHARD_SUFFIXES, add_shard, packed_in_shard
from data_loaders.sources.raw.sidecars import read_tree
from data_loaders.sources.raw.templates import columns_in
from data_loaders.sources.table_cells import Reading
from data_loaders.sources.tables import describe_start, file_at, open_table

RawSource: TypeAlias = Address | pd.DataFrame
"""A table, a shard or a folder, as a path or a URI; or a data frame."""
_METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
# This much of a file holds its header or its first record.
_HEADER_BYTES = 1 << 16
_SHEET = re.compile(rf"(.*(?:{'|'.join(map(re.escape, table_files.EXCEL_SUFFIXES))})):(.+)", re.IGNORECASE)
_PACKED = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, (*SHARD_SUFFIXES, *table_files.PARQUET_SUFFIXES)))}))#(.+)", re.IGNORECASE
)


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, and Python's search for cycles would take seconds."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def read_raw(source: RawSource, options: RawOptions | None = None) -> Rows:
    """Read a raw source. No image is decoded yet.

    Args:
        source: The source.
        options: What the user said about it.

    Returns:
        Its rows, which `collection.by_image` and `collection.by_caption` make items of.
    """
    options = options or RawOptions()
    images = Location.of(options.images) if options.images else None
    if isinstance(source, pd.DataFrame):
        _refuse_texts("a data frame", options)
        return rows_of(read_frame(source, images or Location.of(Path.cwd())), options)
    place, sheet = file_at(source), None
    if not place.exists() and (named := _SHEET.fullmatch(place.path)):
        place, sheet = replace(place, path=named[1]), named[2]
    kind = place.filesystem.get_file_info(place.path).type
    if kind == fs.FileType.NotFound:
        raise UserError(f"There is no file or folder at {place}.")
    if kind == fs.FileType.File and not place.name.lower().endswith(SHARD_SUFFIXES):
        _refuse_texts(place, options)
        folder = Location.of(place.parent.path or "/") if place.is_local else place.parent
        return rows_of(_read_table(place, images or folder, options, sheet), options)
    if images:
        raise UserError(f"--images goes with a caption table, and {place} holds its images itself.")
    return (
        _read_folder(Location.of(source), options)
        if kind == fs.FileType.Directory
        else _read_shards([place], place, options)
    )


def local_image(address: str) -> str | bytes:
    """Find an image again by the `path` that a dataset or an index holds.

    Args:
        address: A local file, or a local container, a `#` and the image's place in it.

    Returns:
        The file's path, or the image's bytes. A URI is refused, since the stored form lacks endpoint and credentials.
    """
    if "://" in address:
        raise UserError(f"The image {address} is not on this machine.")
    if not _PACKED.fullmatch(address) or os.path.isfile(address):  # noqa: PTH113
        return address
    return image_content(Location(fs.LocalFileSystem(), address))


def image_content(place: Location) -> bytes:
    """Read an image again by the `path` that a dataset or an index holds.

    Args:
        place: A file, or a container, a `#` and the image's place in it, on any disk or object store.

    Returns:
        The bytes of its file.
    """
    info = place.filesystem.get_file_info(place.path)
    if info.is_file and info.size <= MAX_IMAGE_BYTES:
        return place.read()
    if not (packed := _PACKED.fullmatch(place.path)):
        raise UserError(f"The image {place} is missing, or larger than the limit of {MAX_IMAGE_BYTES:,} bytes.")
    read = packed_in_shard if packed[1].lower().endswith(SHARD_SUFFIXES) else packed_in_parquet
    return read(replace(place, path=packed[1]), packed[2])


def _refuse_texts(source: object, options: RawOptions) -> None:
    if options.texts:
        raise UserError(f"--texts goes with class folders, and {source} is not a folder.")


def _read_table(file: Location, root: Location, options: RawOptions, sheet: str | None = None) -> Listing:
    name = file.name.lower()
    if name.endswith(table_files.PARQUET_SUFFIXES):
        return read_parquet(file, root)
    if name.endswith(table_files.JSON_SUFFIXES):
        return read_json_captions(file, root)
    if is_image_name(name):
        raise UserError(f"{file} is one image. Give its folder, or a table of images.")
    readings = roles.table_readings(options, sheet)
    if name.endswith(table_files.JSON_LINES_SUFFIXES):
        readings = [Reading(lambda names: True)]
    table = None if name.endswith(table_files.TYPED_SUFFIXES) else read_caption_list(file, options.quoting)
    for reading in readings:
        table = table or open_table(file, reading)
    if table is None:
        wanted = [*columns_in(options.image_column or "image"), *columns_in(options.text_column or "text")]
        raise NoHeaderError(
            f"{file} needs a header row with the columns: {', '.join(wanted)}. "
            f"{describe_start(file)}\n"
            "Name its own columns with --image-column and --text-column."
        )
    return Listing(table, root)


def _read_shards(shards: Sequence[Location], source: Location, options: RawOptions, tree: Tree | None = None) -> Rows:
    _refuse_texts(shards[0], options)
    tree, split_of = tree or Tree(), _splits_of_files(shards, source)
    splits: list[str] = []
    for shard in shards:
        add_shard(tree, shard)
        splits += [split_of.get(shard.path, "")] * (len(tree.images) - len(splits))
    if not tree.images:
        raise UserError("\n".join([*map(str, tree.problems), f"There are no images in {source}."]))
    rows = rows_of(read_tree(tree, source, options), options)
    return replace(rows, cells={"split": splits} | rows.cells) if split_of else rows


def _read_folder(root: Location, options: RawOptions) -> Rows:
    """Hugging Face's metadata files come first, then images that are files, then shards, then Parquet files."""
    problems: list[Problem] = []
    paths = visible_files(root, problems)

    def others(used: Sequence[str]) -> list[str]:
        taken = set(used)
        return [str(root / path) for path in paths if path not in taken]

    images = [path for path in paths if is_image_name(path)]
    shards = [path for path in paths if path.lower().endswith(SHARD_SUFFIXES)]
    tables = [
        path for path in paths if posixpath.basename(path).lower() in _METADATA_FILES and _names_files(root / path)
    ]
    if not (images or shards):
        tables = [path for path in paths if path.lower().endswith(table_files.PARQUET_SUFFIXES)]
    if tables and not options.texts:
        rows = _read_tables([root / path for path in tables], root, options)
        listed = set(rows.images or ())
        unlisted = [path for path in images if FileImage(root, f"{root.path}/{path}") not in listed]
        rows = replace(rows, unused=others([*images, *tables]), problems=[*problems, *rows.problems], unlisted=[])
        if unlisted and options.is_gallery:
            plain = RawOptions(is_gallery=True)
            return joined([rows, rows_of(read_tree(_tree(root, unlisted, []), root, plain), plain)])
        return replace(rows, unlisted=[FileImage(root, f"{root.path}/{path}") for path in unlisted])
    if images:
        text_tree = Location.of(options.texts) if options.texts else None
        return rows_of(read_tree(_tree(root, paths, problems), root, options, text_tree), options)
    if shards:
        return _read_shards(
            [root / path for path in shards], root, options, Tree(others=others(shards), problems=problems)
        )
    raise UserError(f"There are no images under {root}, and neither shards nor Parquet files.")


def _tree(root: Location, paths: Sequence[str], problems: list[Problem]) -> Tree:
    tree, start = Tree(problems=problems), f"{root}/"
    for path in paths:
        if is_image_name(path):
            tree.images[start, path] = FileImage(root, f"{root.path}/{path}")
        elif path.lower().endswith(SIDECAR_SUFFIXES):
            tree.sidecars[start, path] = root / path
        else:
            tree.others.append(start + path)
    return tree


def _names_files(metadata: Location) -> bool:
    """Hugging Face's metadata file has the column `file_name`. Another file of that name is none of ours."""
    if metadata.name.lower().endswith(table_files.PARQUET_SUFFIXES):
        return "file_name" in table_files.open_parquet(metadata).schema_arrow.names
    with metadata.open() as file:
        return b"file_name" in file.read(min(file.size(), _HEADER_BYTES)).lower()


def _read_tables(files: Sequence[Location], root: Location, options: RawOptions) -> Rows:
    split_of = _splits_of_files(files, root)
    parts, problems = [], []
    for file in files:
        try:
            listing = _read_table(file, file.parent, options)
            parts.append(rows_of(replace(listing, split=split_of.get(file.path, "")), options))
        except UserError as error:
            problems.append(Problem(str(file), str(error)))
    if not parts:
        raise UserError(problems[0].cause)
    rows = joined(parts)
    return replace(rows, problems=[*problems, *rows.problems])


def _splits_of_files(files: Sequence[Location], root: Location) -> dict[str, str]:
    """By path, the split that a file's folder names, or else its own name, as in `train-00000-of-00002.parquet`."""
    if list(files) == [root]:
        return {}
    parts = {file.path: file.path.removeprefix(f"{root.path}/").split("/") for file in files}
    levels = [{path: names[depth] for path, names in parts.items()} for depth in range(min(map(len, parts.values())))]
    levels.append({path: re.split(r"[-_]?\d|\.", names[-1])[0] for path, names in parts.items()})
    for names in levels:
        if split_of := splits_named(set(names.values())):
            return {path: split_of[name] for path, name in names.items()}
    return {}
