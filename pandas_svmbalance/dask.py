"""Importing this module registers `svmbal` on Dask DataFrames. It needs the extra `dask`."""

from ._accessors.dask import DaskAccessor

__all__ = ["DaskAccessor"]
