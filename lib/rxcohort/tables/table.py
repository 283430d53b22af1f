"""How a table is declared. A declaration checks what is written and documents it."""

from dataclasses import dataclass
from typing import NamedTuple

#: The type of a column of person ids: bigint or string, as the source has them.
PERSON_ID = "id"
PERSON_IDS = f"array<{PERSON_ID}>"
#: Lists of these names are stored as blobs: the bytes of their items, which have these types.
BLOB_ITEMS = {
    **dict.fromkeys(["days", "codes", "indicators", "labels"], "int32"),
    **dict.fromkeys(["supplies", "care"], "int16"),
    "counts": "int64",
    "leading": "float32",
    "sums": "float64",
}


def with_id_type(declared: str, id_type: str) -> str:
    """A declared type, with the source's type of person ids in the place of `PERSON_ID`."""
    return {PERSON_ID: id_type, PERSON_IDS: f"array<{id_type}>"}.get(declared, declared)


class Column(NamedTuple):
    name: str
    type: str
    """As Spark's `simpleString` spells it, or `PERSON_ID`."""
    meaning: str

    @property
    def stored_type(self) -> str:
        return "binary" if self.name in BLOB_ITEMS and self.type.startswith("array") else self.type


PERSON = Column("person_id", PERSON_ID, "The source's id.")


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
        return ", ".join(f"`{c.name}` {with_id_type(c.stored_type, id_type)}" for c in self.columns)

    def check(self, types: dict[str, str]) -> None:
        """Refuse columns, given as name to type, that are not the declared ones."""
        allowed = {c.name: [with_id_type(c.stored_type, ids) for ids in ("bigint", "string")] for c in self.columns}
        wrong = [name for name in allowed | types if types.get(name) not in allowed.get(name, ())]
        if wrong:
            found = ", ".join(f"{name} ({types.get(name, 'missing')})" for name in wrong)
            raise TypeError(f"table {self.name} is not declared with {found}")
