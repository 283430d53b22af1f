"""Reads the cells of a ready table as numbers: NaN where missing, and infinite where unreadable.

This is done in Arrow because Spark compiles so many columns into one method, too large for the JVM to optimise.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_UNKNOWN = dict.fromkeys(("", "unknown", "u", "missing", "?", "-"), np.nan)
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(("no", "n", "false", "f"), 0.0)
_SEXES = dict.fromkeys(("female", "f"), 1.0) | dict.fromkeys(("male", "m"), 0.0)


def read_cells(column: pa.Array, as_sex: bool, decimal_mark: str) -> np.ndarray:
    """Numbers, with 1 for yes and 0 for no; or, `as_sex`, words for a sex, with 1 for female."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        encoded = column.fill_null("").dictionary_encode()
        words = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
        return _read_words(words, as_sex, decimal_mark)[encoded.indices.to_numpy()]
    numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isnan(numbers), np.nan, np.inf) if as_sex else numbers


def _read_words(words: pa.Array, as_sex: bool, decimal_mark: str) -> np.ndarray:
    meanings = _UNKNOWN | (_SEXES if as_sex else _YES_OR_NO)
    places = pc.index_in(words, pa.array(meanings.keys(), words.type)).fill_null(len(meanings))
    values = np.array([*meanings.values(), np.inf])[places.to_numpy()]
    if not as_sex:
        spelt = pc.utf8_ltrim(pc.replace_substring(words, decimal_mark, "."), "+")
        is_number = pc.match_substring_regex(spelt, _NUMBER)
        if decimal_mark == "," and pc.any(pc.match_substring(words, ",")).as_py():  # Beside 2,5, 1.234 may be 1234.
            is_number = pc.and_not(is_number, pc.match_substring_regex(words, _THOUSANDS))
        values[is_number.to_numpy(zero_copy_only=False)] = spelt.filter(is_number).cast(pa.float64()).to_numpy()
    return values
