"""Fixtures for tests with raw data: tiny models with random weights, and a small set of captioned images."""

import csv
import io
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from PIL import Image

WORDS = ["a", "red", "green", "blue", "small", "large", "shape", "number"]
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = {**LAYERS, "image_size": 16, "patch_size": 8}
TEXT = {**LAYERS, "vocab_size": 40, "max_position_embeddings": 12}


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A folder with a subfolder for each kind of encoder."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    words = transformers.BertTokenizer(vocab={word: code for code, word in enumerate(vocabulary)})
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=pieces, vocab_size=30, hard_vocab_limit=False, minloglevel=2
    )
    (root / "spiece.model").write_bytes(pieces.getvalue())
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    ends = {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    dual = {"text_config": TEXT | ends, "vision_config": VISION}
    resnet = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\u2581", *"abdehprsABDEHPRS"]
    gemma = transformers.GemmaTokenizer(
        vocab={letter: code for code, letter in enumerate(letters)}, merges=[], padding_side="right"
    )
    cased = transformers.BertTokenizer(vocab=words.get_vocab(), do_lower_case=False)
    parts = {
        "siglip": [
            transformers.SiglipModel(transformers.SiglipConfig(**dual)),
            transformers.SiglipTokenizer(str(root / "spiece.model"), model_max_length=12),
            processor,
        ],
        # As in Google's checkpoints of a fixed resolution, only the tokenizer tells it from SigLIP 1.
        "second-generation": [transformers.SiglipModel(transformers.SiglipConfig(**dual)), gemma, processor],
        "clip": [transformers.CLIPModel(transformers.CLIPConfig(**dual, projection_dim=6)), words, processor],
        "vit": [transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)), processor],
        "resnet": [transformers.ResNetForImageClassification(resnet), processor],
        "bert": [transformers.BertForMaskedLM(transformers.BertConfig(**TEXT)), words],
        "cased": [transformers.BertModel(transformers.BertConfig(**TEXT)), cased],
    }
    for name, pieces_of_model in parts.items():
        for piece in pieces_of_model:
            piece.save_pretrained(root / name)
    return root


@pytest.fixture
def caption_table(tmp_path):
    """30 images in 3 classes, with four to six captions each, in no order."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(30):
        colour = list(COLOURS)[number % 3]
        pixels = COLOURS[colour] + rng.integers(-30, 30, (20, 24, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.jpg")
        for _ in range(4 + number % 3):
            rows.append([f"{number}.jpg", " ".join([colour, *rng.choice(WORDS, rng.integers(1, 6))]), colour])
    with (tmp_path / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "text", "label"], *rng.permutation(rows)])
    return tmp_path / "captions.csv"


@pytest.fixture(scope="session")
def convertible_models(tiny_models, tmp_path_factory):
    """Models with a million weights, nearly all of them unused rows of the vocabulary, and with distinct vectors."""
    root = tmp_path_factory.mktemp("convertible")
    torch.manual_seed(0)
    layers = LAYERS | {"hidden_size": 64, "intermediate_size": 128}
    text = TEXT | layers | {"vocab_size": 20_000, "bos_token_id": 2, "eos_token_id": 3}
    models = {
        "dual": ("siglip", transformers.SiglipConfig(text_config=text, vision_config=VISION | layers)),
        "sentences": ("bert", transformers.BertConfig(**text)),
    }
    for name, (like, config) in models.items():
        shutil.copytree(tiny_models / like, root / name)
        transformers.AutoModel.from_config(config).save_pretrained(root / name)
    return root
