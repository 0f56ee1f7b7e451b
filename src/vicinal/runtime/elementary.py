"""Elementary functions on whole vectors. LLVM would call the C library lane by lane."""

import math

import numpy as np

from vicinal.runtime.jit import inline
from vicinal.runtime.vectors import Vector, maximum, multiply_add, reinterpret, where

ROUND_TO_INTEGER = 1.5 * 2.0**52  # adding this leaves the nearest integer in a float64's low bits
LOG2_E = 1 / math.log(2)
LN2_HEAD = 0.693147180369123816490  # has 32 bits, so that its multiples are exact
LN2_TAIL = 1.90821492927058770002e-10
LEAST_EXPONENT = -708.0  # of e, for a normal number


@inline
def exp(x: Vector) -> Vector:
    """For float64 values up to 709, to a relative 1e-14. Results that would be subnormal are 0."""
    clipped = maximum(x, LEAST_EXPONENT)
    shifted = multiply_add(clipped, LOG2_E, ROUND_TO_INTEGER)
    twos = shifted - ROUND_TO_INTEGER
    rest = multiply_add(twos, -LN2_TAIL, multiply_add(twos, -LN2_HEAD, clipped))
    series = multiply_add(rest, 1 / 39916800, 1 / 3628800)  # Taylor's, from the 11th power down
    series = multiply_add(multiply_add(multiply_add(series, rest, 1 / 362880), rest, 1 / 40320), rest, 1 / 5040)
    series = multiply_add(multiply_add(multiply_add(series, rest, 1 / 720), rest, 1 / 120), rest, 1 / 24)
    series = multiply_add(multiply_add(series, rest, 1 / 6), rest, 0.5)
    series = multiply_add(multiply_add(series, rest, 1.0), rest, 1.0)
    power_of_two = reinterpret((reinterpret(shifted, np.int64) + 1023) << 52, np.float64)
    return where(x >= LEAST_EXPONENT, series * power_of_two, 0.0)
