"""Searching tables and .npy files, with the answers as a stream of frames."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from vicinal.index import Index
from vicinal.metrics.names import entry_for
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Watch, warn
from vicinal.tables.features.encoding import Scaling, encode, read_columns, row_names
from vicinal.tables.features.incoming import encoded_batches
from vicinal.tables.reading.cells import Conventions, as_text, category_keys, durations_in_seconds
from vicinal.tables.reading.columns import Column
from vicinal.tables.reading.inference import describe_columns
from vicinal.tables.reading.names import name_key
from vicinal.tables.reading.origins import made_from
from vicinal.tables.reading.table import Table, as_table, find_columns, path_of

BLOCK_VALUES = 2**21
Found = tuple[Array, Array, Array]  # for each neighbour: its query, its row, and its distance


def _is_array(source: Any) -> bool:
    return isinstance(source, np.ndarray) or (
        isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy"
    )


def _mapped(source: Any) -> Array:
    try:
        return source if isinstance(source, np.ndarray) else np.lib.format.open_memmap(source, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{source} is not a .npy file of numbers: {error}") from error


def _nearest(index: Index, Q: Array | None, k: int, where: Array | None) -> Iterator[Found]:
    for block, distances, rows in index.query_blocks(Q, k, where=where):
        yield np.arange(block.start, block.stop).repeat(k), rows.ravel(), distances.ravel()


def _within(index: Index, Q: Array | None, radius: float, where: Array | None) -> Iterator[Found]:
    for block, found in index.query_radius_blocks(Q, radius, where=where):
        yield np.arange(block.start, block.stop).repeat(np.diff(found.offsets)), found.rows, found.distances


def _matching(frame: pl.DataFrame, where: Mapping[str, Any], table: Table, conventions: Conventions) -> Array:
    """The rows that have, in each of these columns, one of the values given for it."""
    matches = np.ones(frame.height, bool)
    for name, given in zip(find_columns(list(where), frame.columns, table), where.values(), strict=True):
        keys = category_keys(frame[name], conventions).fill_null("")
        wanted = pl.Series(given if isinstance(given, list | tuple) else [given], strict=False).cast(pl.String)
        wanted_keys = category_keys(wanted, conventions).fill_null("").to_list()
        for value, key in zip(wanted, wanted_keys, strict=True):
            if key not in keys:
                some = ", ".join(map(repr, as_text(frame[name]).drop_nulls().unique(maintain_order=True).head(8)))
                raise ValueError(f"{table.name}: no row has {value!r} in column {name!r}. Some values are {some}")
        matches &= keys.is_in(wanted_keys).to_numpy()
    return matches


@dataclass
class _Rows:
    """Rows to search among or for."""

    values: Any
    first_number: int
    ids: pl.Series | None = None
    wanted: Array | None = None  # which of them may be neighbours


def _search_columns(frame: pl.DataFrame, conventions: Conventions, keep: list[str], scale: bool) -> list[Column]:
    columns = describe_columns(frame, conventions, keep)
    if scale:
        return columns
    # A constant still counts towards an angle, or the distance of a query that differs in it.
    constants = [each.name for each in columns if each.kind == "constant"]
    kept = describe_columns(frame[constants], conventions, constants)
    numeric = {each.name: each for each in kept if each.kind == "number"}
    return [numeric.get(each.name, each) for each in columns]


def _table_rows(
    table: Table, queries: Any, scale: bool, ignore: Sequence[str], keep: Sequence[str], where: Mapping[str, Any] | None
) -> tuple[_Rows, Iterable[_Rows]]:
    frame = durations_in_seconds(table.read())
    ignore, keep = (find_columns(names, frame.columns, table) for names in (ignore, keep))
    with table.naming_errors():
        conventions = table.conventions.learn(frame)
        columns = _search_columns(frame.drop(ignore), conventions, keep, scale)
        if not (features := [each for each in columns if each.used]):
            raise ValueError("no column is left to search by. Use one anyway with --keep")
        matrix = encode(features, read_columns(features, frame, conventions))
    warn(table.notes)
    if left_out := [f"{each.name!r} ({each.kind})" for each in columns if not each.used]:
        warn([f"Left out: {', '.join(left_out)}."])
    warn(
        f"Column {each.name!r}: {each.note}." for each in features if each.kind != "category" and "missing" in each.note
    )
    scaling, ids = Scaling.of(features, matrix, scale), row_names(frame, columns)
    stored = _Rows(scaling.apply(matrix), 1, ids, _matching(frame, where, table, conventions) if where else None)
    if queries is None:
        return stored, [_Rows(None, 1, ids)]
    return stored, _query_rows(as_table(queries), conventions, features, scaling, None if ids is None else ids.name)


def _query_rows(
    table: Table, earlier: Conventions, features: list[Column], scaling: Scaling, id_column: str | None
) -> Iterator[_Rows]:
    watch, first = Watch(features, {}, np.inf), 1
    for frame, matrix in encoded_batches(table, earlier, watch, max(BLOCK_VALUES // len(scaling.fill), 1)):
        ids = next((as_text(each) for each in frame if id_column and name_key(each.name) == name_key(id_column)), None)
        yield _Rows(scaling.apply(matrix), first, ids)
        first += frame.height
    warn([*table.notes, *watch.warnings()])


def _as_frame(found: Found, queries: _Rows, stored: _Rows) -> pl.DataFrame:
    numbers, rows, distances = found
    columns: dict[str, Any] = {
        "query": numbers + queries.first_number,
        "rank": np.arange(len(numbers)) - np.searchsorted(numbers, numbers) + 1,
        "row": rows + stored.first_number,
        "distance": distances,
    }
    if queries.ids is not None:
        columns["query_id"] = queries.ids.gather(numbers)
    if stored.ids is not None:
        columns["row_id"] = stored.ids.gather(rows)
    return pl.DataFrame(columns)


def search_batches(
    data: Any,
    queries: Any = None,
    *,
    k: int | None = None,
    radius: float | None = None,
    metric: str = "euclidean",
    scale: bool | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    where: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[pl.DataFrame]:
    """Find each query's neighbours in a table or an array, in memory that does not grow with the answer.

    Parameters
    ----------
    data, queries : path, DataFrame, Table or ndarray
        Both tables, or both arrays or .npy files, which are mapped. Without queries, each row of `data` is one, and
        is left out of its own answer.
    k, radius
        Give one: how many neighbours, or within what distance.
    metric : str, default="euclidean"
    scale : bool, optional
        Whether to standardise a table's numbers. By default, for Euclidean, Manhattan and Chebyshev distances.
    ignore, keep : list of str
        As for `evaluate`.
    where : dict, optional
        Search only among the rows of a table that have, in each of these columns, this value or one of this list.
    **options
        For `Index`, such as `memory_limit` and `device`.

    Yields
    ------
    polars.DataFrame
        A row for each neighbour: `query`, `rank`, `row` and `distance`, and `query_id` and `row_id` if the table has
        IDs. Rows of tables count from 1, and rows of arrays from 0.
    """
    if (k is None) == (radius is None):
        raise ValueError("Give either k or a radius")
    if queries is not None and _is_array(data) != _is_array(queries):
        raise ValueError("The data and the queries must both be tables, or both be .npy files")
    if not _is_array(data):
        # Under other metrics the values mean something as they are: angles, shares, bits, or a direction from zero.
        entry = entry_for(metric)
        scale = entry is not None and entry.depends_on_units if scale is None else scale
        stored, parts = _table_rows(as_table(data), queries, scale, ignore, keep, where)
    elif scale or ignore or keep or where:
        raise ValueError(
            "Only tables have columns to scale, ignore, keep or match. For an array, try the metric 'seuclidean'"
        )
    else:
        stored, parts = _Rows(_mapped(data), 0), [_Rows(None if queries is None else _mapped(queries), 0)]
    index = Index(stored.values, metric, copy=False, **options)
    for part in parts:
        if k is not None:
            answers = _nearest(index, part.values, k, stored.wanted)
        else:
            answers = _within(index, part.values, radius or 0, stored.wanted)
        for found in answers:
            yield made_from(_as_frame(found, part, stored), path_of(data), path_of(queries))
