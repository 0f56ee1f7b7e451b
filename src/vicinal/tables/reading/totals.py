"""Finding subtotals and totals: rows that sum those above."""

import numpy as np

from vicinal.runtime.arrays import Array

ROUNDING = 0.005  # how far a total of rounded values may be off
# In how many digits a row must agree with a sum for chance to be ruled out, with a label such as "Total" and without.
LABELLED_DIGITS = 3
UNLABELLED_DIGITS = 5
LEAST_PARTS = 4  # of an unlabelled total
RECENT_TOTALS = 50


def _digits(number: float) -> float:
    """The logarithm of its significant digits, read as a whole number: 2.1 for both 125,000 and 1.25."""
    mantissa = f"{abs(number):.12e}".partition("e")[0]
    return float(np.log10(int(mantissa.replace(".", "").rstrip("0"))))


def _agreement(row: Array, sums: Array) -> Array:
    """For each row of `sums` and each column, in how many digits `row` agrees. NaN where it does not."""
    errors = np.abs(sums / row - 1)
    agrees = errors < ROUNDING
    written = [_digits(number) if agrees[:, column].any() else 0 for column, number in enumerate(row)]
    return np.where(agrees, np.minimum(-np.log10(errors), written), np.nan)


def _sums_above(values: Array) -> Array:
    return np.vstack([np.zeros(values.shape[1]), np.nancumsum(values, axis=0)])


def _labelled_digits(values: Array, labelled: Array) -> float | None:
    """How well the labelled rows sum the others, or None unless most do: "Total" is also a brand."""
    above = _sums_above(np.where(labelled[:, None], 0, values))
    digits = []
    start = 0
    for row in np.flatnonzero(labelled)[:RECENT_TOTALS]:
        if row - start != 1 and row > 1:  # to equal one row is no evidence
            agreement = _agreement(values[row], above[row] - above[[start, 0]])
            digits.append(np.nan if np.isnan(agreement).all() else np.nansum(agreement, axis=1).max())
        start = row + 1
    return float(np.nansum(digits)) if np.isfinite(digits).sum() > len(digits) / 2 else None


def _unlabelled_totals(values: Array) -> Array:
    """Rows that, in at least half of their columns, sum all the rows since the start or since an earlier total."""
    halves = np.maximum(np.isfinite(values).sum(axis=1) / 2, 1)
    sizes = np.abs(np.nan_to_num(values))
    recent = [sizes[back : back - LEAST_PARTS] for back in range(LEAST_PARTS)]
    # Only a value that towers over those just above can be their sum. One that copies an earlier value proves nothing.
    towers = np.zeros(values.shape, bool)
    towers[LEAST_PARTS:] = (sizes[LEAST_PARTS:] > 0.99 * sum(recent)) & (sum(each > 0 for each in recent) > 1)
    is_total = np.zeros(len(values), bool)
    above = _sums_above(values)
    in_totals = np.zeros(values.shape[1])
    starts = [in_totals]
    is_candidate = towers.sum(axis=1) >= halves
    for row in np.flatnonzero(is_candidate):
        if (is_candidate[row - 2 : row] & ~is_total[row - 2 : row]).all():  # in a series that doubles, every row does
            continue
        so_far = above[row] - in_totals
        sums = so_far - np.array([starts[0], *starts[-RECENT_TOTALS:]])
        agreement = _agreement(np.where(towers[row], values[row], np.nan), sums)
        is_convincing = np.nansum(agreement, axis=1) >= UNLABELLED_DIGITS
        if (is_convincing & (np.isfinite(agreement).sum(axis=1) >= halves[row])).any():
            is_total[row] = True
            in_totals = in_totals + np.nan_to_num(values[row])
            starts.append(so_far)
    return is_total


def find_totals(values: Array, labelled: Array) -> tuple[Array, Array]:
    """Whether each row is likely to be a total, and whether that is certain. `values` has NaN for gaps."""
    with np.errstate(all="ignore"):
        digits = _labelled_digits(values, labelled)
        is_certain = _unlabelled_totals(values)
    is_certain |= labelled & ((digits or 0) >= LABELLED_DIGITS)
    return is_certain | (labelled & (digits is not None)), is_certain
