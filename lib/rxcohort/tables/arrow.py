"""The declared types of columns, as Arrow's, and a column of vectors as NumPy's."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

_ALIASES = {
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "bigint": "int64",
    "boolean": "bool",
    "date": "date32",
}


def matrix(rows: pd.DataFrame, column: str = "vector") -> np.ndarray:
    """A column of vectors as rows x size."""
    return np.array(rows[column].tolist(), np.float32)


def arrow_type(declared: str) -> pa.DataType:
    """The Arrow type that Spark spells as `declared`. A struct must not hold another."""
    if item := re.fullmatch(r"array<(.*)>", declared):
        return pa.list_(arrow_type(item[1]))
    if fields := re.fullmatch(r"struct<(.*)>", declared):
        return pa.struct([(name, arrow_type(kind)) for name, kind in re.findall(r"(\w+):([^,]+)", fields[1])])
    return pa.type_for_alias(_ALIASES.get(declared, declared))
