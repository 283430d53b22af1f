"""How a table is declared. A declaration checks what is written and documents it."""

from dataclasses import dataclass
from typing import NamedTuple

#: The type of a column of person ids: bigint or string, as the source has them.
PERSON_ID = "id"


class Column(NamedTuple):
    name: str
    type: str
    """As Spark's `simpleString` spells it, or `PERSON_ID`."""
    meaning: str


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
        """The columns as Spark DDL."""
        return ", ".join(f"`{name}` {id_type if kind == PERSON_ID else kind}" for name, kind, _ in self.columns)

    def check(self, types: dict[str, str]) -> None:
        """Refuse columns, given as name to type, that are not the declared ones."""
        allowed = {name: ("bigint", "string") if kind == PERSON_ID else (kind,) for name, kind, _ in self.columns}
        wrong = [name for name in allowed | types if types.get(name) not in allowed.get(name, ())]
        if wrong:
            found = ", ".join(f"{name} ({types.get(name, 'missing')})" for name in wrong)
            raise TypeError(f"table {self.name} is not declared with {found}")
