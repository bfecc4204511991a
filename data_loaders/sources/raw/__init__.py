"""Raw images and captions, in whatever container they come. `extract` and `index` both start at `reader.read_raw`.

Each container's file gives a `Listing`. `rows` reads from it what each column means, and `collection` groups the rows
by image.
"""
