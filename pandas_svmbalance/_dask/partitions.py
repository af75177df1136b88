"""`Partitions` as Dask tasks, one for each partition and pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed, delayed

from .._core.errors import Caution, deferring_warnings, warn
from .._core.partitions import Partitions
from .._core.threads import own_threads
from .storage import Held, stored

_FAN_IN = 8  # results that one task combines


def _run(work: Callable[..., Any], hold: Callable[[Any], Any], *inputs: Held) -> Any:
    with own_threads(1):  # Dask has a task for each core already
        return hold(work(*(each.value for each in inputs)))


@dataclass(frozen=True)
class DaskPartitions[P](Partitions[P]):
    """Partition i is `work(*inputs[i])`. Steps are composed, so none stores what it hands on."""

    inputs: list[tuple[Delayed | Held, ...]]
    work: Callable[..., P] = lambda value: value

    @staticmethod
    def of(frame: dd.DataFrame) -> DaskPartitions[pd.DataFrame]:
        return DaskPartitions([(delayed(Held)(part),) for part in frame.to_delayed()])

    def __len__(self) -> int:
        return len(self.inputs)

    def __iter__(self) -> Iterator[P]:
        return (held.value for held in dask.compute(*self._tasks()))

    def _tasks(self, hold: Callable[[Any], Any] = Held) -> list[Delayed]:
        run = delayed(partial(_run, self.work, hold), pure=False)
        return [run(*inputs) for inputs in self.inputs]

    def map[R](self, work: Callable[..., R], *others: Any) -> DaskPartitions[R]:
        each = [self, *(o if isinstance(o, DaskPartitions) else _listed(o) for o in others)]
        steps = [(own.work, len(own.inputs[0])) for own in each]

        def composed(*inputs: Any) -> R:
            values, start = [], 0
            for step, count in steps:
                values.append(step(*inputs[start : (start := start + count)]))
            return work(*values)

        inputs = [sum(own, ()) for own in zip(*(own.inputs for own in each), strict=True)]
        return DaskPartitions(inputs, composed)

    def persist(self) -> DaskPartitions[P]:
        return DaskPartitions([(task,) for task in dask.persist(*self._tasks())])

    def store(self) -> DaskPartitions[P]:
        return DaskPartitions([(task,) for task in dask.persist(*self._tasks(stored))])

    def transpose[R](self: DaskPartitions[list[R]], count: int) -> DaskPartitions[list[R]]:
        piece = delayed(lambda held, at: Held(held.value[at]), pure=False)
        tasks = self._tasks()
        inputs = [tuple(piece(task, at) for task in tasks) for at in range(count)]
        return DaskPartitions(list(inputs), lambda *pieces: list(pieces))

    def combined(self, combine: Callable[[P, P], P]) -> DaskPartitions[P]:
        """One partition, which stays on a worker."""
        run = delayed(partial(_run, lambda *each: reduce(combine, each), Held))
        tasks = self._tasks()
        while len(tasks) > 1:
            tasks = [run(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return DaskPartitions([(tasks[0],)])

    def reduce(self, combine: Callable[[P, P], P]) -> P:
        return next(iter(self.combined(combine)))

    def as_frame(self, like: pd.DataFrame, divisions: tuple[Any, ...]) -> dd.DataFrame:
        tasks = [delayed(lambda held: held.value)(task) for task in self._tasks()]
        return dd.from_delayed(tasks, like, divisions, prefix="svmbal", verify_meta=False)


def _listed(values: list[Any]) -> DaskPartitions[Any]:
    return DaskPartitions([(Held(value),) for value in values])


def on_one_worker[R](
    frames: DaskPartitions[pd.DataFrame], work: Callable[[pd.DataFrame], R]
) -> DaskPartitions[R]:
    """Work on a short table whole. Its warnings are given here."""

    def run(parts: list[pd.DataFrame]) -> tuple[R, list[Caution]]:
        with deferring_warnings() as cautions, own_threads():
            return work(concat(parts)), cautions

    done = frames.map(lambda frame: [frame]).combined(list.__add__).map(run).persist()
    for caution in next(iter(done.map(lambda found: found[1]))):
        warn(*caution)
    return done.map(lambda found: found[0])
