"""Which backbone a model has."""

from collections.abc import Callable

from clef_cli.checkpoint import compact_config, joint_config
from clef_cli.checkpoint.folders import Folder, folder_of, resolve
from clef_cli.checkpoint.locate import locate
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, require_extra
from clef_cli.extraction.backbone import Backbone
from clef_cli.extraction.prompt import DEFAULT_MAX_LENGTH
from clef_cli.files.rows import Fields, PathLike, read_object


def open_backbone(
    model: PathLike | None,
    backbone: PathLike | None,
    device: str | None,
    dtype: Dtype | None,
    max_length: int | None,
    on_note: Callable[[str], None],
) -> Backbone:
    """The backbone of `model`, or `backbone` in its place. At least one is given."""
    folders = [folder_of(resolve(location)) for location in (model, backbone) if location is not None]
    own, chosen = folders[0], folders[-1]
    if _config(own, compact_config.CONFIG_FILE).get("format") == compact_config.FORMAT:
        if chosen is not own:
            raise ClefError("a sysone model names its own backbone; leave out --backbone.")
        require_extra("sysone", "extracting with a sysone model", "sysone", "torch", "transformers")
        from clef_cli.extraction.sysone_backbone import SysoneBackbone

        return SysoneBackbone(own, device, dtype, max_length)

    if model is not None and backbone is not None:
        locate(model)  # it is given only for its head, so it must have one
    require_extra("extract", "`clef extract`", "torch", "transformers")
    if chosen.get("config.json") is None:
        raise chosen.lacks(f"{chosen} holds no backbone (no config.json). Pass --backbone with its folder or hub id.")
    if own.get("adapter/adapter_config.json"):
        on_note(f"The adapter in {own} is not applied. Unless {chosen} has it merged in, merge it first.")
    from clef_cli.extraction.clef_backbone import ClefBackbone

    loaded = ClefBackbone(chosen, device, dtype, max_length or DEFAULT_MAX_LENGTH)
    if (wanted := _config(own, joint_config.CONFIG_FILE).get("hidden_size", loaded.hidden_size)) != loaded.hidden_size:
        raise ClefError(f"{chosen} has hidden size {loaded.hidden_size}, but the head in {own} reads {wanted}.")
    return loaded


def _config(folder: Folder, name: str) -> Fields:
    path = folder.get(name)
    return {} if path is None else read_object(path, "a config")
