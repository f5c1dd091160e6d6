"""`inspect`."""

from clef_cli.checkpoint.inspection import Inspection, inspect_head
from clef_cli.checkpoint.locate import choose_model, locate
from clef_cli.files.sources import PathLike


def inspect(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    backbone: PathLike | None = None,
    against: PathLike | None = None,
) -> Inspection:
    """Describe a head and its tensors. What is wrong with it is listed under `"problems"`, not raised."""
    checkpoint = locate(choose_model(model), config, backbone)
    return inspect_head(checkpoint, lm_head, None if against is None else locate(against))
