"""Writes raw sources as users' tools do, and reads them with the reader alone."""

import io
import tarfile

from PIL import Image

from data_loaders.sources.raw.collection import by_image, refuse_problems
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import read_raw


def saved(folder, content, name="file.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def picture(number, form="PNG"):
    content = io.BytesIO()
    Image.new("RGB", (8, 8), (number * 40 % 256, number, 90)).save(content, form)
    return content.getvalue()


def shard(path, members):
    """Each member is a name and its content, or a `TarInfo` without content."""
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info, content = (
                tarfile.TarInfo(member[0]),
                member[1] if isinstance(member[1], bytes) else member[1].encode(),
            )
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def items_with_problems(source, **options):
    return by_image(read_raw(source, RawOptions(**options)))


def items(source, **options):
    collection = items_with_problems(source, **options)
    refuse_problems(collection.problems, "")
    return collection
