"""A head that is loaded, checked and ready to score."""

from functools import cached_property

from clef_cli.checkpoint.backbone_files import has_backbone
from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint, config_fingerprint
from clef_cli.checkpoint.folders import HubRepo
from clef_cli.checkpoint.head_file import read_head
from clef_cli.checkpoint.lm_head import LmHead, open_lm_head
from clef_cli.checkpoint.locate import Checkpoint
from clef_cli.errors import ClefError, option
from clef_cli.files.arrays import stamp_of
from clef_cli.files.sources import PathLike
from clef_cli.files.tensors import all_finite
from clef_cli.forward.inputs import Floats
from clef_cli.schema.provenance import Provenance, fingerprint


class Model:
    """A loaded head. `load_model` makes one, and any number of calls and threads may share it.

    Attributes:
        fingerprint: The start of the head's SHA-256, as predictions carry it.
        config_fingerprint: The same for all of the config that affects an answer, temperatures included.
        hidden_size: The width of the hidden states that the head reads.
        parameters: The number of the head's weights.
    """

    def __init__(self, checkpoint: Checkpoint, lm_head: PathLike | None = None, threads: int | None = None) -> None:
        self.checkpoint, file = checkpoint, checkpoint.head
        self.architecture = checkpoint.architecture()
        if problems := self.architecture.shapes().problems(file.tensors):
            config = checkpoint.config_name if checkpoint.config_file else "its own config"
            raise ClefError(" ".join([f"the head does not fit {config}.", *problems]), str(file.path))
        self.config_fingerprint = config_fingerprint(self.architecture.describe())
        self.hidden_size = self.architecture.hidden_size
        self.parameters = sum(tensor.size for tensor in file.tensors.values())
        self.given_lm_head = None if lm_head is None else self._fitting(open_lm_head(lm_head))
        tensors, self._wait_for_sha256 = read_head(file, self._finite, threads)
        self.head = self.architecture.build(tensors)
        self._mismatches: dict[Provenance, str | None] = {}

    def __repr__(self) -> str:
        return f"<Model {self.fingerprint} from {self.checkpoint.head.path}>"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._wait_for_sha256())

    def finish_hashing(self) -> None:
        """Wait until the head's file is hashed. After that, no thread of the model's is left."""
        self._wait_for_sha256()

    def lm_head(self) -> LmHead:
        """The lm_head. It is looked for, and downloaded, only when a record first needs it."""
        found = self.given_lm_head or self._own_lm_head
        if isinstance(found, ClefError):
            raise found.at()
        return found

    def lm_head_stamp(self) -> str | None:
        """A value that changes when the lm_head does, found without downloading it."""
        try:
            if self.given_lm_head is None and isinstance(folder := self.checkpoint.lm_head_folder(), HubRepo):
                return folder.revision
            return stamp_of(self.lm_head().path.stat())
        except ClefError:
            return None

    def check_states(self, provenance: Provenance | None) -> None:
        """Refuse states that were extracted for another head, by another backbone or adapter than this model's own."""
        if provenance is None:
            return
        if provenance not in self._mismatches:
            self._mismatches[provenance] = self._mismatch(provenance)
        if mismatch := self._mismatches[provenance]:
            raise ClefError(
                f"the states were extracted for another model: {mismatch}. Extract them again with this model, "
                f"or pass {option('any_states', True)} to score them anyway."
            )

    def _mismatch(self, states: Provenance) -> str | None:
        """Why the states are not this model's; None if they may be scored."""
        parts = self.checkpoint.parts
        if parts.has_adapter:  # the head says nothing here, since training may have left it as it was
            same_adapter = parts.adapter and states.adapter == adapter_fingerprint(parts.adapter)
            return None if same_adapter else f"they were made without the adapter of {parts.folder}"
        if parts.lost_its_adapter and states.adapter is None and states.head != self.fingerprint:
            return f"they were made without the adapter that {parts.folder} was trained with"
        has_weights = self.checkpoint.head.has_backbone or has_backbone(parts.folder)
        if not has_weights or states.head == self.fingerprint:  # a bare head needn't wait for its hash
            return None
        if states.head is None or (states.adapter is None and states.backbone == backbone_fingerprint(parts.folder)):
            return None
        return f"their head is {states.head}, and {parts.folder} has another head and a backbone of its own"

    @cached_property
    def _own_lm_head(self) -> LmHead | ClefError:
        """The model's own lm_head, or the error that says why there is none.

        Either is cached, so the search is made once.
        """
        try:
            if table := self.checkpoint.find_lm_head():
                return self._fitting(table)
            folder = self.checkpoint.lm_head_folder()
        except ClefError as error:
            return error
        usable = " that the adapter leaves unchanged" if self.checkpoint.parts.has_adapter else ""
        return folder.lacks(
            f"the record has no 'lexical' array, and {folder} has no lm_head{usable}. Pass {option('lm_head')} "
            "with the backbone's folder, its Hugging Face id, or a .safetensors, .gguf or .npy file of the lm_head."
        )

    def _fitting(self, table: LmHead) -> LmHead:
        """Check that an lm_head fits this head, and return it."""
        table.check_fit(self.architecture)
        return table

    def _finite(self, name: str, values: Floats) -> Floats:
        """Refuse a tensor that holds NaN or inf."""
        if not all_finite(values):
            raise ClefError(f"the tensor {name} holds NaN or inf.", str(self.checkpoint.head.path))
        return values
