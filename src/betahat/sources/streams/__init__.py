"""Data that is read anew in every pass: sets of files, queries and Dask frames.

A `Scan` hands out raw batches. A `StreamSource` adds the steps that drop rows and code identifiers,
and holds nothing for each row. Each back end is imported only when its kind of data turns up.
"""
