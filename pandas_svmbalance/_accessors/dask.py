"""`svmbal` on a Dask DataFrame. Its calls take their signatures and defaults from pandas'."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import dask.dataframe as dd
from dask.dataframe.extensions import register_dataframe_accessor

from .._core.threads import own_threads
from .._dask import matched, matching
from .._input.options import refuse_unknown
from .frame import SVMBalanceAccessor


def _as_in_pandas(call: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(method := getattr(SVMBalanceAccessor, call.__name__))

    @wraps(method)
    @own_threads()
    def bound(self: DaskAccessor, *args: Any, **options: Any) -> Any:
        given = signature.bind(self, *args, **options)
        given.apply_defaults()
        _, *names = given.arguments
        refuse_unknown(call.__name__, given.arguments.get("unknown", ()))
        return call(self._frame, **{n: given.arguments[n] for n in names if n != "unknown"})

    return bound


@register_dataframe_accessor("svmbal")
class DaskAccessor:
    """`match` and `weight` return a lazy frame, and the other calls what they do in pandas."""

    def __init__(self, frame: dd.DataFrame) -> None:
        self._frame = frame

    weight = _as_in_pandas(matching.weight)
    match = _as_in_pandas(matching.match)
    balance_table = _as_in_pandas(matched.balance_table)
    summary = _as_in_pandas(matched.summary)
    effect = _as_in_pandas(matched.effect)

    def __getattr__(self, name: str) -> NoReturn:
        remedy = ""
        if not name.startswith("_") and hasattr(SVMBalanceAccessor, name):
            remedy = " It needs the rows in memory: call compute() first."
        raise AttributeError(f"svmbal has no {name!r} on a Dask DataFrame.{remedy}")
