"""A match of a table that is too long to work on whole, whether on threads or under Dask.

The `table` gives a sample, on which the features are chosen just as for a short one. `task` lends
those features to every partition, and `matcher` solves, draws and checks in passes over them. The
rows that are `kept` stay in their partitions.
"""
