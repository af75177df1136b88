"""The calls on a Dask DataFrame: the same functions, on `partitions` that Dask schedules.

`reading` makes a study of them, `storage` holds it on the workers, `matching` matches it, and
`matched` has the later calls. A table that is no longer than a sample would be goes to one worker,
as a pandas frame. Only this folder and its accessor import Dask.
"""
