"""States a text encoder's preprocessing as one tokenizer of the tokenizers library, which many languages can load."""

import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from csan_dist.encoders.pretrained.text import TextEncoder
from data_loaders.common.errors import UserError

PROBE_TEXTS = ("a red shape", " Two  DOGS, in a café; a cat's \u72ac toy!\n", "a small green number " * 150)
"""Case, punctuation, an accent, another script, stray spaces, and more tokens than an encoder takes."""

# Python lowers a capital sigma at a word's end to its final form, and the tokenizers library does not.
_LOWER_CASE = [normalizers.Replace(Regex(r"(?<=\p{Cased})\x{3a3}(?!\p{Cased})"), "\u03c2"), normalizers.Lowercase()]
_ASCII_PUNCTUATION = r"[!-/:-@\[-`{-~]"


def standalone_tokenizer(encoder: TextEncoder) -> Tokenizer:
    """A tokenizer that gives what `encoder.prepare` gives, for texts that already start with the encoder's prompt."""
    record, original = encoder.record, encoder.tokens.tokenizer
    refusal = UserError(f"The encoder {record['name']} cannot be exported: no tokenizer.json splits texts as it does.")
    if isinstance(original, transformers.SiglipTokenizer):
        tokenizer = _siglip_tokenizer(original)
    elif hasattr(original, "backend_tokenizer"):
        tokenizer = Tokenizer.from_str(original.backend_tokenizer.to_str())
    else:
        raise refusal
    if record.get("lowercase"):
        own_steps = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([*_LOWER_CASE, *own_steps])
    tokenizer.enable_truncation(record["max_tokens"], direction=original.truncation_side)
    length = record["max_tokens"] if record["padding"] == "max_length" else None
    tokenizer.enable_padding(pad_id=original.pad_token_id, pad_token=original.pad_token, length=length)

    encodings = tokenizer.encode_batch([record.get("prompt", "") + text for text in PROBE_TEXTS])
    if [encoding.ids for encoding in encodings] != encoder.prepare(PROBE_TEXTS)["input_ids"].tolist():
        raise refusal
    return tokenizer


def _siglip_tokenizer(original: "transformers.SiglipTokenizer") -> Tokenizer:
    """transformers runs this one in Python: it drops case and punctuation, and then calls SentencePiece."""
    stored = ModelProto.FromString(original.sp_model.serialized_model_proto())
    pieces = [(piece.piece, piece.score) for piece in stored.pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, stored.trainer_spec.unk_id, stored.trainer_spec.byte_fallback))
    tokenizer.add_special_tokens(original.all_special_tokens)
    character_map = stored.normalizer_spec.precompiled_charsmap
    tokenizer.normalizer = normalizers.Sequence(
        [
            *(_LOWER_CASE if original.do_lower_case else []),
            normalizers.Replace(Regex(_ASCII_PUNCTUATION), ""),
            *([normalizers.Precompiled(character_map)] if character_map else []),
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Strip(),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    end = original.eos_token
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {end}", special_tokens=[(end, original.eos_token_id)])
    return tokenizer
