"""Matching the names of columns, and what a name says about its column."""

import re
import unicodedata
from collections.abc import Iterable

ID_NAME = re.compile(r"(^| )(id|uuid|guid)$|^id |^(index|row|row ?names|no|nr|unnamed \d+|)$")
JOINED_ID = re.compile(r"[a-z]{3}id$")
WORD_IN_ID = re.compile(r"([aou]|ac|[ao]l|[ai]p|[au]m|[bg]r|ov)id$")  # prepaid, thyroid, fluid, invalid, hybrid
YEARS = {"year", "yr", "jahr", "année", "annee", "año", "ano", "anno"}
# What is often measured in whole steps, and then looks like a count of the rows.
MEASURES = YEARS | {"age", "alter", "âge", "edad", "height", "weight", "length", "depth", "size", "distance", "dose"}
MEASURES |= {"temperature", "speed", "time", "years", "month", "week", "day", "hour", "minute"}
# A date that describes a row's subject, and does not say when the row was recorded.
ORIGIN = re.compile(r"birth|born|\bdob\b|geburt|buil[td]|\bblt\b|construct|remod|renovat|founded|established")


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the later of any names that would match each other."""
    taken: dict[str, str] = {}
    for name in names:
        candidate = name
        copy = 1
        while name_key(candidate) in taken:
            copy += 1
            candidate = f"{name}_{copy}"
        # Polars would take ^name$ for a pattern. With a space it does not, and the name still matches.
        is_pattern = candidate.startswith("^") and candidate.endswith("$")
        taken[name_key(candidate)] = f"{candidate} " if is_pattern else candidate
    return list(taken.values())


def _words(name: str) -> list[str]:
    """In lower case, whether they were joined by spaces, underscores or capitals."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", name_key(parted))


def names_an_id(name: str) -> bool:
    phrase = " ".join(_words(name))
    is_joined = JOINED_ID.search(phrase) and not WORD_IN_ID.search(phrase)
    return bool(ID_NAME.search(phrase) or is_joined)


def names_free_text(name: str) -> bool:
    return bool(re.search(r"\b(comment|note|remark|description)s?$", " ".join(_words(name))))


def names_a_measure(name: str) -> bool:
    return bool(MEASURES.intersection(_words(name))) and not names_an_id(name)


def names_a_time(name: str, lowest: float, highest: float) -> bool:
    """Whether a column of numbers with this range holds years, or dates that have lost their format."""
    words = set(_words(name))
    if words & YEARS:
        return 50 <= lowest <= highest <= 2200
    if words & {"date", "timestamp"}:
        return lowest >= 1500
    return bool(words & {"time", "season", "period"}) and 1500 <= lowest <= highest <= 2200


def names_a_step_in_time(name: str) -> bool:
    return bool({"time", "month", "week", "day", "hour", "minute"}.intersection(_words(name)))


def names_an_origin(name: str) -> bool:
    return bool(ORIGIN.search(" ".join(_words(name))))
