"""The details that only some events have: a value, a quantity or an end date. Needs no JVM."""

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import list_array

DETAILS = pa.schema({"value": "double", "unit": "string", "result": "string", "quantity": "double", "end_day": "int32"})
#: A typed null for each detail, in Spark SQL.
NO_DETAILS = {field.name: f"{str(field.type).removesuffix('32')}(NULL)" for field in DETAILS}


def details_by_person(details: pa.Table | None, events: np.ndarray, offsets: np.ndarray) -> pa.ListArray:
    """The column `details` of `timelines`, from rows of `DETAILS` and the position of each among everyone's events."""
    table = (DETAILS.empty_table() if details is None else details.cast(DETAILS)).add_column(0, "event", [events])
    names = table.column_names
    table = table.group_by(names, use_threads=False).aggregate([]).sort_by([(name, "ascending") for name in names])
    events = table["event"].to_numpy()
    within = events - offsets[np.searchsorted(offsets, events, "right") - 1]
    columns = [pa.array(within, pa.int32()), *(table[name].combine_chunks() for name in DETAILS.names)]
    return list_array(np.searchsorted(events, offsets), pa.StructArray.from_arrays(columns, names))
