"""JSON files of captions: COCO's, Karpathy's, an object from names to captions, or a plain table."""

from dataclasses import replace
from typing import Any

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.image_names import is_image_name
from data_loaders.sources.raw.listing import Listing, Problem
from data_loaders.sources.table_cells import Table, typed_table
from data_loaders.sources.table_files import cell_text, json_columns, load_json, record_columns


def read_json_captions(file: Location, root: Location) -> Listing:
    """Read a JSON file, in whichever of the forms it is.

    Args:
        file: The file.
        root: The folder where its paths start.

    Returns:
        Its rows.
    """
    value = load_json(file)
    if isinstance(value, dict) and _are_records(images := value.get("images", [])):
        if _are_records(value.get("annotations")):
            return _coco(file, root, images, value.pop("annotations"))
        if "sentences" in images[0]:
            return Listing(_table_of_images(file, list(map(_karpathy_image, images))), root)
    if isinstance(value, dict) and value and all(map(is_image_name, value)):
        value = [
            {"image": name, **(cell if isinstance(cell, dict) else {"text": cell})} for name, cell in value.items()
        ]
    return Listing(typed_table(str(file), json_columns(file, value)), root)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _table_of_images(file: Location, images: list[dict[str, Any]]) -> Table:
    return replace(typed_table(str(file), record_columns(file, images)), unit="image")


def _coco(file: Location, root: Location, images: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> Listing:
    """Each annotation is a caption, which names its image by id."""
    captions: dict[str, list[Any]] = {}
    for image in images:
        name = _id(image.get("id"))
        if name in captions:
            raise UserError(f"Two images of {file} have the id {name!r}, so their captions cannot be told apart.")
        captions[name] = image["caption"] = []
    problems = []
    for number, annotation in enumerate(annotations):
        if (of_image := captions.get(name := _id(annotation.get("image_id")))) is None:
            problems.append(Problem(f"{file}, annotation {number}", f"No image has the id {name!r}."))
        else:
            of_image.append(annotation.get("caption"))
    unused = [key for key in annotations[0] if key not in ("id", "image_id", "caption")]
    annotations.clear()  # They take more memory than all that follows.
    table = _table_of_images(file, images)
    if unused:
        table.notes.append(f"These keys of the annotations were not used: {', '.join(unused)}.")
    return Listing(table, root, problems=problems)


def _id(value: Any) -> str:
    return str(value) if type(value) is int else cell_text(value)


def _karpathy_image(image: dict[str, Any]) -> dict[str, Any]:
    """`filepath` is the image's folder here. A sentence's tokens and numbers only repeat what its text says."""
    record = {key: value for key, value in image.items() if key not in ("filepath", "sentids")}
    if image.get("filename") and image.get("filepath"):
        record["filename"] = f"{image['filepath']}/{image['filename']}"
    if isinstance(sentences := record.pop("sentences", None), list):
        sentences = [one.get("raw", one or None) if isinstance(one, dict) else one for one in sentences]
    return record | {"caption": sentences}
