"""Which file names are those of images."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".dib"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
"""The endings of the formats that are decoded. Raw camera files are not among them."""


def is_image_name(name: str) -> bool:
    """Test a name by its ending.

    Args:
        name: A file's name or path. It may end in the number of a caption, as Flickr's `name.jpg#0` does.

    Returns:
        Whether it names an image.
    """
    return without_caption_number(name).lower().endswith(IMAGE_SUFFIXES)


def without_caption_number(name: str) -> str:
    """Turn Flickr's `name.jpg#0` into `name.jpg`.

    Args:
        name: A cell that names an image.

    Returns:
        The file's name.
    """
    file, mark, number = name.rpartition("#")
    return file if mark and number.isdecimal() else name
