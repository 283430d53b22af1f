"""Which series of looks a study's settings belong to."""

import json
import logging
import posixpath
from itertools import count
from typing import Any

import pandas as pd

from rxcohort.errors import UserError
from rxcohort.settings.study import Protocol, StudySettings

log = logging.getLogger(__name__)

#: The settings that say which data are looked at, and not how, are left out.
_DESIGN = {*Protocol.model_fields, "surveillance"} - {"data_through", "claims_lag_days"}


def design_of(settings: StudySettings) -> str:
    """The settings that a series is bound to, as JSON that no mere order of entries changes."""

    def tidy(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: tidy(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return sorted(value) if all(isinstance(each, str) for each in value) else [*map(tidy, value)]
        # A user's table may come in a new folder with each delivery.
        return posixpath.basename(value) if name == "table" and isinstance(value, str) else value

    return json.dumps(tidy(settings.model_dump(mode="json", include=_DESIGN, exclude_defaults=True)), sort_keys=True)


def with_current_series(known: pd.DataFrame, settings: StudySettings) -> pd.DataFrame:
    """The rows of `surveillance_series`, with that of these settings as the current one. It is added if it is new.

    To go back to an earlier design is to go on with its series, so that its alpha is not had twice.
    """
    assert settings.surveillance
    design, name, names = design_of(settings), settings.surveillance.series, set(known["series"])
    if design not in set(known["design"]):
        if name in names:
            raise UserError(
                f"surveillance: the series {name} is bound to its settings, and these have changed: "
                f"{_changes(known[known['series'] == name], design)}. Change them back, or name a new `series`."
            )
        name = name or next(str(number) for number in count(1) if str(number) not in names)
        if names:
            log.warning(
                "Warning: surveillance starts the series %s, since these settings have changed: %s. Earlier series "
                "are kept. Each has its own chance of a false signal, so report them all.",
                name,
                _changes(known[known["is_current"]], design),
            )
        new = {"series": name, "design": design, "delivery": "", "announced_look": 0}
        known = pd.DataFrame([*known.to_dict("records"), new])
    return known.assign(is_current=known["design"] == design)


def _changes(series: pd.DataFrame, design: str) -> str:
    old, new = json.loads(series["design"].item()), json.loads(design)
    return ", ".join(sorted(name for name in old | new if old.get(name) != new.get(name)))
