"""Reading new rows as the rows that came before them were read."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Watch
from vicinal.tables.features.encoding import encode, read_columns
from vicinal.tables.reading.cells import Conventions, durations_in_seconds
from vicinal.tables.reading.table import Table


def _inherit(own: Conventions, earlier: Conventions) -> Conventions:
    # Decimal commas go with semicolons. Where the two disagree, the file probably comes from elsewhere.
    decimal = earlier.decimal if own.semicolons == (earlier.decimal == ",") else None
    return replace(own, decimal=own.decimal or decimal, missing=own.missing or earlier.missing, date_orders={})


def encoded_batches(
    table: Table, earlier: Conventions, watch: Watch, most_rows: int
) -> Iterator[tuple[pl.DataFrame, Array]]:
    """Each batch as it was written, and the unscaled features of the columns that `watch` follows."""
    columns = watch.columns
    conventions = None
    for batch in table.batches():
        for frame in batch.iter_slices(most_rows):
            written = durations_in_seconds(table.select(frame, [each.name for each in columns]))
            with table.naming_errors():
                conventions = conventions or _inherit(table.conventions.learn(frame), earlier)
                values = read_columns(columns, written, conventions)
                watch.see_values(written, values, conventions)
            yield frame, encode(columns, values)
