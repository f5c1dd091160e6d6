"""A head that is loaded, checked and ready to score."""

from functools import cached_property

from clef_cli.checkpoint.folders import HubRepo
from clef_cli.checkpoint.locate import Checkpoint
from clef_cli.checkpoint.table import Table, find_table, open_table
from clef_cli.checkpoint.weights import read_head
from clef_cli.errors import ClefError
from clef_cli.files.rows import PathLike
from clef_cli.files.stored import all_finite, stamp
from clef_cli.files.tensors import list_tensors
from clef_cli.forward.inputs import Floats
from clef_cli.schema.provenance import fingerprint


class Model:
    """A loaded head. `load_model` makes one, and any number of calls and threads may share it.

    Attributes:
        fingerprint: The start of the head file's SHA-256, as predictions carry it.
        hidden_size: The width of the hidden states that the head reads.
    """

    def __init__(self, checkpoint: Checkpoint, lm_head: PathLike | None = None, threads: int | None = None) -> None:
        self.checkpoint = checkpoint
        found = list_tensors(checkpoint.head)
        self.architecture = checkpoint.architecture()
        self.hidden_size = self.architecture.hidden_size
        if problems := self.architecture.shapes().problems(found):
            raise ClefError(" ".join([f"the head does not fit {checkpoint.config}.", *problems]), str(checkpoint.head))
        self.given_table = None if lm_head is None else open_table(lm_head).fitting(self.architecture)
        tensors, self._digest = read_head(checkpoint.head, found, self._finite, threads)
        self.head = self.architecture.build(tensors)

    def __repr__(self) -> str:
        return f"<Model {self.fingerprint} from {self.checkpoint.head}>"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._digest.result())

    def table(self) -> Table:
        """The table. It is looked for, and downloaded, only when a record first needs it."""
        found = self.given_table or self._own_table
        if isinstance(found, ClefError):
            raise found.at()
        return found

    def table_stamp(self) -> str | None:
        """Something that changes with the table, without downloading it."""
        if self.given_table is None and isinstance(self.checkpoint.folder, HubRepo):
            return self.checkpoint.folder.revision
        found = self.given_table or self._own_table
        return None if isinstance(found, ClefError) else stamp(found.stored.path)

    @cached_property
    def _own_table(self) -> Table | ClefError:
        try:
            if table := find_table(self.checkpoint.folder):
                return table.fitting(self.architecture)
        except ClefError as error:
            return error
        return self.checkpoint.folder.lacks(
            f"the record has no 'lexical' array, and {self.checkpoint.folder} has no lm_head table. Pass --lm-head "
            "with the backbone's folder, its Hugging Face id, or a .safetensors or .npy file of the table."
        )

    def _finite(self, name: str, values: Floats) -> Floats:
        if not all_finite(values):
            raise ClefError(f"the tensor {name} holds NaN or inf.", str(self.checkpoint.head))
        return values
