"""A real service on a free port of loopback, and a small shop for it to serve."""

import threading
from contextlib import contextmanager

import httpx2
import numpy as np
import pandas as pd
from PIL import Image

from csan_dist.serving.access import Access
from csan_dist.serving.app import create_app
from csan_dist.serving.following import Follower
from csan_dist.serving.limits import Limits
from csan_dist.serving.served_index import ServedIndex
from csan_dist.serving.server import address_of, listen, server_for
from tests.raw_data import COLOURS, WORDS

TOKEN = "a-token-for-these-tests"
MARKUP = "<img src=x onerror=\"document.title='ran'\"> & 'a' #1?=%20"
ODD_ID = f"../{MARKUP}"


@contextmanager
def running(index, token=None, allowed_hosts=(), **limits):
    """A client of the service. Its `follower` is the service's."""
    follower = Follower(ServedIndex.open(index, Limits(**limits)))
    server = server_for(create_app(follower, Access("127.0.0.1", token, allowed_hosts)))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        with httpx2.Client(base_url=address_of(listener), trust_env=False, timeout=60) as client:
            client.follower = follower
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()


def write_shop(folder, count=40):
    """Captioned pictures with columns. The first item has markup wherever a text can stand."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        colour = list(COLOURS)[number % 3]
        pixels = COLOURS[colour] + rng.integers(-30, 30, (20, 24, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg", comment="taken at home")
        caption = " ".join([colour, *rng.choice(WORDS, 4)])
        brand = ["Acme", "B=B", MARKUP][number // 2 % 3]
        rows.append([f"item{number}", f"{number}.jpg", caption, colour, brand, 38 + number % 2])
    rows[0][0], rows[0][2], rows[0][4] = ODD_ID, f"a red {MARKUP}", MARKUP
    table = pd.DataFrame(rows, columns=["id", "image", "caption", "label", "brand", "size"])
    table.to_parquet(folder / "shop.parquet")
    return folder / "shop.parquet"
