"""How a worker holds a partition's result: in memory, or in a file that it maps when needed.

Dask's own spilling copies a result back into memory at each use, and then writes it out again. For
a table that is passed over a dozen times, that takes longer than all the sums.
"""

import mmap
import pickle
import weakref
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from distributed import get_worker
from distributed.spill import SpillBuffer

_IN_MEMORY = 0.15  # of a worker's limit. The rest is for the passes, and for what they find
_ALIGNMENT = 64  # bytes: NumPy would copy an array at an odd address each time it is indexed


@dataclass(eq=False, repr=False)
class Held:
    """A task's result. Dask would look inside a tuple, and could not weigh a class of ours."""

    value: Any

    def __sizeof__(self) -> int:
        rest, buffers = _pickled(self.value)
        return len(rest) + sum(map(len, buffers))


class _OnDisk:
    """The same, with the arrays in a file that lasts as long as this does. They are read-only."""

    def __init__(self, value: Any, directory: str) -> None:
        self._rest, buffers = _pickled(value)
        self._spans = []
        with NamedTemporaryFile(prefix="svmbal-", dir=directory, delete=False) as file:
            self._path = Path(file.name)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            for buffer in buffers:
                self._spans.append(slice(file.tell(), file.tell() + file.write(buffer)))
                file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))

    @property
    def value(self) -> Any:
        with self._path.open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self._rest, buffers=[mapped[span] for span in self._spans])

    def __reduce__(self) -> tuple[type[Held], tuple[Any]]:
        """Another worker cannot see the file."""
        return Held, (self.value,)


def stored(value: Any) -> Held | _OnDisk:
    """It goes to disk only from a worker that is filling up, and that may spill without limit."""
    try:
        worker = get_worker()
    except ValueError:  # there is no cluster
        return Held(value)
    memory = worker.memory_manager
    may_spill = isinstance(worker.data, SpillBuffer) and not memory.max_spill
    if may_spill and worker.state.nbytes > _IN_MEMORY * (memory.memory_limit or 0):
        return _OnDisk(value, worker.local_directory)
    return Held(value)


def _pickled(value: Any) -> tuple[bytes, list[memoryview]]:
    """Apart from its arrays' bytes, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return rest, [buffer.raw() for buffer in buffers]
