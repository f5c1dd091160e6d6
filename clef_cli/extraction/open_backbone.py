"""Which backbone, adapter and tokenizer a model has. All but the loading needs no torch."""

from pathlib import Path
from typing import Any

from clef_cli.checkpoint import compact_config
from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, TOKENIZER_FILES, download_backbone
from clef_cli.checkpoint.fine_tunes import ADAPTER_CONFIG, MERGE_NOTE, TRAIN_CONFIG, ModelLayout, is_merged_into
from clef_cli.checkpoint.folders import Folder, read_config, resolve
from clef_cli.checkpoint.locate import Checkpoint, has_head, locate
from clef_cli.errors import ClefError, option, require_extra
from clef_cli.extraction.backbone import Backbone, BackboneFiles, BackboneOptions
from clef_cli.files.sources import PathLike


def open_backbone(
    model: PathLike | None, backbone: PathLike | None, config: PathLike | None, options: BackboneOptions
) -> Backbone[Any]:
    """The backbone of `model`, or `backbone` in its place, with any adapter. At least one of the two is given."""
    checkpoint, parts = _find(model, backbone, config)
    head = checkpoint.fingerprint() if checkpoint else None
    if read_config(parts.folder, compact_config.CONFIG_FILE).get("format") == compact_config.FORMAT:
        if model is not None and backbone is not None:
            raise ClefError(f"a sysone model names its own backbone; leave out {option('backbone')}.")
        require_extra("sysone", "extracting with a sysone model", "sysone", "torch", "transformers")
        from clef_cli.extraction.sysone_backbone import SysoneBackbone

        folder = parts.folder.download()
        return SysoneBackbone(BackboneFiles(str(parts.folder), folder, folder, parts.adapter, head), options)

    require_extra("extract", "running a backbone", "torch", "transformers", "accelerate")
    files = _clef_files(_with_adapter(parts), head, _hidden_size(checkpoint) if checkpoint else None)
    if files.adapter is not None:
        require_extra("extract", "applying an adapter", "peft")
    from clef_cli.extraction.clef_backbone import ClefBackbone

    return ClefBackbone(files, options)


def _find(
    model: PathLike | None, backbone: PathLike | None, config: PathLike | None
) -> tuple[Checkpoint | None, ModelLayout]:
    """The head that the states are for, if there is one, and the model's other parts."""
    if model is not None and backbone is not None:
        checkpoint = locate(model, config, backbone)  # the model is given only for its head, so it must have one
        return checkpoint, checkpoint.parts
    [location] = (given for given in (model, backbone) if given is not None)
    folder, file = resolve(location)
    if (model is not None and file is not None) or has_head(folder):
        checkpoint = locate(location, config)
        return checkpoint, checkpoint.parts
    return None, ModelLayout(folder)


def _with_adapter(parts: ModelLayout) -> ModelLayout:
    """The model whose adapter and backbone are to be run.

    The `backbone` that the user gave may be a fine-tune itself, which is refused if that would apply two adapters.
    """
    if parts.given_backbone is None:
        return parts
    given = ModelLayout(parts.backbone)
    if not parts.has_adapter:
        return given if given.has_adapter else parts
    merged = read_config(given.folder, MERGE_NOTE).get("train_config") == read_config(parts.folder, TRAIN_CONFIG)
    if merged or (given.has_adapter and given.folder != parts.folder):
        raise _already_tuned(parts, given.folder)
    return parts


def _already_tuned(parts: ModelLayout, backbone: Folder) -> ClefError:
    """The error for an adapter on top of a backbone that is already fine-tuned."""
    return ClefError(
        f"{parts.folder} has an adapter, and {backbone} is a fine-tune already. "
        f"Pass one of them as {option('model')}, and at most its base as {option('backbone')}."
    )


def _is_merge_of(parts: ModelLayout, adapter: Path) -> bool:
    """Whether the backbone that the user gave is the fine-tune's own base with its adapter merged in."""
    try:
        return is_merged_into(parts.backbone, adapter, ModelLayout(parts.folder).backbone)
    except ClefError:  # the named base is not at hand, which is the usual reason for giving a backbone
        return False


def _is_in_4_bits(backbone: Folder) -> bool:
    """Whether a backbone is saved in 4 bits by bitsandbytes."""
    quantisation = read_config(backbone, BACKBONE_CONFIG).get("quantization_config")
    return isinstance(quantisation, dict) and quantisation.get("load_in_4bit") is True


def _clef_files(parts: ModelLayout, head: str | None, hidden_size: int | None) -> BackboneFiles:
    """Check that the backbone is the right one for the model's adapter, and download the files needed to run it."""
    base = parts.backbone
    if base.get(BACKBONE_CONFIG) is None:
        raise base.lacks(
            f"{base} holds no backbone (no {BACKBONE_CONFIG}). Pass {option('backbone')} with its folder or hub id."
        )
    if base.has(ADAPTER_CONFIG):  # transformers would apply it by itself, and unchecked
        raise ClefError(
            f"{base} has an adapter among its weights. Move it into adapter/, or remove it if it is merged."
        )
    if parts.given_backbone is None and parts.is_served_in_4_bits and not _is_in_4_bits(base):
        raise ClefError(
            f"{parts.folder} was trained on its base in 4 bits (load_in_4bit), and answers differently on {base} as it "
            f"is. Pass {option('backbone')} with that base in bitsandbytes NF4, or with {base} to accept that."
        )
    adapter, weights = parts.adapter, download_backbone(base)
    if adapter and parts.given_backbone is not None and _is_merge_of(parts, adapter):
        raise _already_tuned(parts, base)
    own_tokenizer = adapter and parts.folder.get(TOKENIZER_FILES[0])  # training may have added tokens
    tokenizer = own_tokenizer.parent if own_tokenizer else weights
    return BackboneFiles(str(base), weights, tokenizer, adapter, head, hidden_size, parts.max_length)


def _hidden_size(checkpoint: Checkpoint) -> int | None:
    """The width that the head reads. None if its config cannot be found, since only scoring needs one."""
    try:
        return checkpoint.architecture().hidden_size
    except ClefError:
        if checkpoint.given_config is not None:
            raise
        return None
