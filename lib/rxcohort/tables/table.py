"""How a table is declared. A declaration checks what is written and documents it."""

from dataclasses import dataclass
from typing import NamedTuple

#: The type of a column of person ids: bigint or string, as the source has them.
PERSON_ID = "id"
#: Lists of these names are stored as blobs: the bytes of their items, which have these types.
BLOB_ITEMS = {
    **dict.fromkeys(["days", "codes", "indicators", "labels"], "int32"),
    **dict.fromkeys(["supplies", "care"], "int16"),
    "counts": "int64",
}


class Column(NamedTuple):
    name: str
    type: str
    """As Spark's `simpleString` spells it, or `PERSON_ID`."""
    meaning: str

    @property
    def stored_type(self) -> str:
        return "binary" if self.name in BLOB_ITEMS and self.type.startswith("array") else self.type


@dataclass(frozen=True)
class Table:
    name: str
    meaning: str
    """What one row is."""
    key: tuple[str, ...]
    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def schema(self, id_type: str = "string") -> str:
        """The columns as they are stored, as Spark DDL."""
        return ", ".join(f"`{c.name}` {id_type if c.type == PERSON_ID else c.stored_type}" for c in self.columns)

    def check(self, types: dict[str, str]) -> None:
        """Refuse columns, given as name to type, that are not the declared ones."""
        allowed = {c.name: ("bigint", "string") if c.type == PERSON_ID else (c.stored_type,) for c in self.columns}
        wrong = [name for name in allowed | types if types.get(name) not in allowed.get(name, ())]
        if wrong:
            found = ", ".join(f"{name} ({types.get(name, 'missing')})" for name in wrong)
            raise TypeError(f"table {self.name} is not declared with {found}")
