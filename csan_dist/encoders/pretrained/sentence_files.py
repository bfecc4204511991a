"""Reads what a sentence-transformers model's files say about how it encodes, and refuses what we cannot follow."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from csan_dist.encoders.model_files import checksum
from csan_dist.encoders.pretrained.layers import WEIGHTS, WITH_WEIGHTS
from data_loaders.common.errors import UserError

# Each pooling's name in sentence-transformers, its flag in older files, and our name. Flags are joined in this order.
_POOLINGS = (
    ("cls", "pooling_mode_cls_token", "first"),
    ("max", "pooling_mode_max_tokens", "max"),
    ("mean", "pooling_mode_mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "sum_over_sqrt_length"),
    ("weightedmean", "pooling_mode_weightedmean_tokens", "mean_weighted_by_position"),
    ("lasttoken", "pooling_mode_lasttoken", "last"),
)
# Early versions named the transformer's settings after its architecture.
_ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# These settings of the transformer change its vectors in ways that we do not follow.
_UNSUPPORTED_SETTINGS = (
    *("model_args", "tokenizer_args", "config_args"),
    *("model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"),
    "query_expansion",
)
_POOLED = "sentence_embedding"


@dataclass
class SentenceSettings:
    """How a model wants to be run. The defaults are those of a model without sentence-transformers files."""

    max_tokens: int | None = None
    """The length to which a text is cut, if the model says."""
    lowercase: bool = False
    """Whether a text is lower-cased first."""
    prompt: str = ""
    """What is put before each text."""
    pools_prompt: bool = True
    """Whether the prompt's tokens count in the pooling."""
    pooling: str | list[str] | None = None
    """As `pool` takes it, or None if the model has no pooling module."""
    layers: list[dict[str, Any]] = field(default_factory=list)
    """What follows the pooling, as `load_layer` takes it."""


def read_sentence_settings(folder: Path, name: str) -> SentenceSettings:
    """The settings under which our vectors point the same way as those of `SentenceTransformer(name).encode`.

    Args:
        folder: The model's files.
        name: The model's name, for messages.
    """
    try:
        settings = _read_transformer(folder)
        for kind, path in _modules_after_transformer(folder):
            _add_module(settings, kind, folder, path)
        overall = _json(folder / "config_sentence_transformers.json")
        settings.prompt = (overall.get("prompts") or {}).get(overall.get("default_prompt_name")) or ""
    except _Unsupported as error:
        raise UserError(
            f"The encoder {name} has {error}, which csan-dist cannot run.\n"
            "Choose another, or encode with sentence-transformers and give the vectors to `csan import`."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The sentence-transformers files of the encoder {name} are damaged: {error!r}.") from None
    # Every vector is scaled to unit length in the end, so whatever changes only its length is left out.
    while settings.layers and settings.layers[-1]["type"] == "Normalize":
        settings.layers.pop()
    if settings.pooling == "sum_over_sqrt_length" and not settings.layers:
        settings.pooling = "mean"
    if width := overall.get("truncate_dim"):
        settings.layers.append({"type": "Truncate", "width": width})
    return settings


class _Unsupported(Exception):
    """Names the part of a model that we cannot run."""


def _read_transformer(folder: Path) -> SentenceSettings:
    configs = (_json(folder / f"sentence_{architecture}_config.json") for architecture in _ARCHITECTURES)
    config: dict[str, Any] = next(filter(None, configs), {})
    for key in _UNSUPPORTED_SETTINGS:
        if set(config.get(key) or ()) - {"trust_remote_code"}:  # sentence-transformers ignores that one too.
            raise _Unsupported(f"the setting {key}")
    if config.get("transformer_task", "feature-extraction") != "feature-extraction":
        raise _Unsupported(f"the task {config['transformer_task']}")
    if "message" in config.get("modality_config", {}):
        raise _Unsupported("a chat template for its inputs")
    return SentenceSettings(max_tokens=config.get("max_seq_length"), lowercase=bool(config.get("do_lower_case")))


def _modules_after_transformer(folder: Path) -> list[tuple[str, str]]:
    """The class and the subfolder of each."""
    if not (listed := _json(folder / "modules.json")):
        return [("Pooling", "1_Pooling")] if (folder / "1_Pooling").is_dir() else []
    for module in listed:
        if not module["type"].startswith("sentence_transformers."):
            raise _Unsupported(f"the custom module {module['type']}")
        if Path(module["path"]).is_absolute() or ".." in Path(module["path"]).parts:
            raise _Unsupported(f"a module outside its folder, at {module['path']}")
    (first, path), *rest = [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    if first not in ("Transformer", "CLIPModel") or Path(path) != Path():
        raise _Unsupported(f"a {first} module" + (f" in the subfolder {path}" if path else ""))
    return rest


def _add_module(settings: SentenceSettings, kind: str, folder: Path, path: str) -> None:
    config = _json(folder / path / "config.json")
    if {config.get("module_input_name") or _POOLED, config.get("module_output_name") or _POOLED} != {_POOLED}:
        raise _Unsupported(f"a {kind} module that does not work on the pooled vector")
    if config.get("use_residual"):
        raise _Unsupported(f"a {kind} module with a residual connection")
    if kind == "Pooling" and settings.pooling is None and not settings.layers:
        settings.pooling, settings.pools_prompt = _pooling(config), config.get("include_prompt", True)
    elif kind in WITH_WEIGHTS:
        if not (folder / path / WEIGHTS).is_file():
            raise _Unsupported(f"a {kind} module without safetensors weights")
        settings.layers.append({"type": kind, "path": path, "checksum": checksum(folder / path)})
    elif kind == "Normalize":
        settings.layers.append({"type": kind})
    elif kind != "Dropout":  # That one does nothing outside training.
        raise _Unsupported(f"a {kind} module")


def _pooling(config: dict[str, Any]) -> str | list[str]:
    modes = config.get("pooling_mode") or [mode for mode, flag, _ in _POOLINGS if config.get(flag)] or "mean"
    our_names = {mode: ours for mode, _, ours in _POOLINGS}
    poolings = []
    for mode in [modes] if isinstance(modes, str) else modes:
        if mode not in our_names:
            raise _Unsupported(f"{mode} pooling")
        poolings.append(our_names[mode])
    return poolings[0] if len(poolings) == 1 else poolings


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}
