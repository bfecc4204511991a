"""What a user would write without us: a batched float32 transformers loop. It is run as a script.

Arguments: a table with the columns image and text, the image model, the text model, and the .npz file to write.
"""

import csv
import sys
import time

import numpy as np
import torch
import transformers
from PIL import Image

BATCH_ROWS = 16


@torch.inference_mode()
def main(table: str, image_name: str, text_name: str, out: str) -> None:
    with open(table, encoding="utf-8", newline="") as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    paths, texts = list(dict.fromkeys(row["image"] for row in rows)), [row["text"] for row in rows]
    models = {name: transformers.AutoModel.from_pretrained(name) for name in {image_name, text_name}}
    processor = transformers.AutoImageProcessor.from_pretrained(image_name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_name)
    is_dual = image_name == text_name

    def image_vectors(batch: list[str]) -> torch.Tensor:
        pixels = processor([Image.open(path).convert("RGB") for path in batch], return_tensors="pt")
        model = models[image_name]
        return (model.get_image_features if is_dual else model)(**pixels).pooler_output

    def text_vectors(batch: list[str]) -> torch.Tensor:
        if is_dual:
            batch = [text.lower() for text in batch]  # As SigLIP 2 was trained.
            tokens = tokenizer(batch, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
            return models[text_name].get_text_features(tokens.input_ids).pooler_output
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        return (models[text_name](**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(dim=1)

    began = time.perf_counter()
    image, text = (
        torch.cat([encode(items[start : start + BATCH_ROWS]) for start in range(0, len(items), BATCH_ROWS)])
        for encode, items in ((image_vectors, paths), (text_vectors, texts))
    )
    unit = torch.nn.functional.normalize
    np.savez(out, image=unit(image), text=unit(text), path=paths, seconds=time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
