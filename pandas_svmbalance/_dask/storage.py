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
from distributed.protocol import dask_deserialize, dask_serialize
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


@dataclass(eq=False, repr=False)
class _OnDisk:
    """The same, with its arrays in a file. They come back read-only."""

    path: Path
    rest: bytes  # the pickle of all else
    spans: list[slice]  # of the arrays

    @classmethod
    def of(cls, value: Any, directory: str) -> _OnDisk:
        (rest, buffers), spans = _pickled(value), []
        with NamedTemporaryFile(prefix="svmbal-", dir=directory, delete=False) as file:
            for buffer in buffers:
                spans.append(slice(file.tell(), file.tell() + file.write(buffer)))
                file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
        return cls(Path(file.name), rest, spans)

    @property
    def value(self) -> Any:
        with self.path.open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self.rest, buffers=[mapped[span] for span in self.spans])

    def __sizeof__(self) -> int:
        """The file's, so that the scheduler brings tasks to it."""
        return self.spans[-1].stop

    def __reduce__(self) -> tuple[type[Held], tuple[Any]]:
        """Another worker cannot see the file."""
        return Held, (self.value,)


@dask_serialize.register(_OnDisk)
def _spill(held: _OnDisk, context: object = None) -> tuple[dict[str, Any], list[bytes]]:
    """Spilling leaves the file as it is."""
    if context is not None:  # it is being sent, and Dask falls back on pickle
        raise NotImplementedError
    return {}, [pickle.dumps(vars(held))]


@dask_deserialize.register(_OnDisk)
def _unspill(header: object, frames: list[bytes]) -> _OnDisk:
    return _OnDisk(**pickle.loads(frames[0]))


def stored(value: Any) -> Held | _OnDisk:
    """It goes to disk only from a worker that is filling up, and that may spill without limit."""
    try:
        worker = get_worker()
    except ValueError:  # there is no cluster
        return Held(value)
    memory = worker.memory_manager
    may_spill = isinstance(worker.data, SpillBuffer) and not memory.max_spill
    if not (may_spill and worker.state.nbytes > _IN_MEMORY * (memory.memory_limit or 0)):
        return Held(value)
    held = _OnDisk.of(value, worker.local_directory)
    task = worker.state.tasks[worker.get_current_task()]  # lasts until the result is released
    weakref.finalize(task, held.path.unlink, missing_ok=True)
    return held


def _pickled(value: Any) -> tuple[bytes, list[memoryview]]:
    """Apart from its arrays' bytes, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return rest, [buffer.raw() for buffer in buffers]
