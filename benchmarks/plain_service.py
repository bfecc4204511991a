"""The baseline of `serving.py`: the search service that one would write by hand with FastAPI, transformers and FAISS.

Usage: python -m benchmarks.plain_service ENCODER FEATURES.npz
"""

import sys
from typing import Any

import faiss
import numpy as np
import torch
import transformers
import uvicorn
from fastapi import FastAPI

from csan_dist.serving.server import address_of, listen


def main(encoder: str, features: str) -> None:
    model = transformers.AutoModel.from_pretrained(encoder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    with np.load(features) as stored:
        vectors, ids, labels = stored["image"], stored["id"].tolist(), stored["label"].tolist()
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    app = FastAPI(docs_url=None, redoc_url=None)

    # FastAPI runs a `def` route on a pool of threads, and an `async def` route one request at a time. People write
    # both, so both are measured.
    @app.get("/threaded")
    def search(text: str, k: int = 10) -> list[dict[str, Any]]:
        tokens = tokenizer([text.lower()], padding="max_length", max_length=64, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            query = model.get_text_features(input_ids=tokens["input_ids"]).pooler_output
        scores, rows = index.search(torch.nn.functional.normalize(query).numpy(), k)
        found = zip(scores[0].tolist(), rows[0].tolist(), strict=True)
        return [{"id": ids[row], "score": score, "label": labels[row]} for score, row in found]

    @app.get("/in-turn")
    async def search_in_turn(text: str, k: int = 10) -> list[dict[str, Any]]:
        return search(text, k)

    listener = listen("127.0.0.1", 0)
    print(address_of(listener), file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
