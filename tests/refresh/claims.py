"""A small source in files, and the things that happen to it between refreshes."""

import shutil

import numpy as np
import pandas as pd

FIRST_DAY = pd.Timestamp("2012-01-01")


class Claims:
    """Ids from 9000 are not among the persons at first."""

    def __init__(self, folder, seed, people=60, events=25):
        self.people = people
        self.folder, self.random, self.last_day, self.files = folder, np.random.default_rng(seed), 1400, 0
        ids = np.arange(people)
        self.persons = pd.DataFrame(
            {"person_id": ids, "birth_year": 1940 + ids % 40, "sex": np.where(ids % 2, "F", "M")}
        )
        ends = np.where(ids % 10 == 0, None, self._dates(self.random.integers(700, 1300, people)))
        self.coverage = pd.DataFrame({"person_id": ids, "start_date": "2012-01-01", "end_date": ends})
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "events").mkdir(parents=True)
        self._save_people()
        self._add(self._events(ids.repeat(events)))
        self._add(self._events([9000, 9000, *self._some()]))

    def add_claims(self):
        """With a code never seen, a later end of the data, and a row that cannot be read."""
        self.last_day += 30
        rows = self._events([*self._some().repeat(4), 9001])
        rows.loc[0, ["kind", "code", "date"]] = "drug", f"a{self.files}", self._dates([self.last_day])[0]
        rows.loc[1, "date"] = "soon"
        self._add(rows)

    def add_claims_for(self, ids, code):
        self._add(self._events(ids).assign(kind="diagnosis", code=code))

    def reverse_fills(self):
        fills = pd.read_parquet(self._file(0)).query("kind == 'drug'").sample(3, random_state=self.random)
        self._add(fills.assign(days_supply=-fills["days_supply"]))

    def correct_claims(self):
        rows = pd.read_parquet(self._file(0))
        wrong = rows["person_id"].isin(self._some())
        rows.loc[wrong, "date"] = self._dates(self.random.integers(0, self.last_day, wrong.sum()))
        rows.drop(rows.sample(3, random_state=self.random).index).to_parquet(self._file(0))

    def restate_the_last_file(self):
        """One person's rows go from it, and another's row gets a new date."""
        rows = pd.read_parquet(file := max((self.folder / "events").iterdir()))
        if len(rows) > 1:
            rows.loc[len(rows) - 1, "date"] = self._dates([500])[0]
            rows[rows["person_id"] != rows["person_id"].iloc[0]].reset_index(drop=True).to_parquet(file)

    def add_claims_for_three(self):
        self._add(self._events([1, 1, 2, 2, 3]))

    def add_an_unreadable_row(self):
        self._add(self._events([7]).assign(date="soon"))

    def add_one_claim(self):
        """Once it is withdrawn, the person has as many rows as had been packed, counting the unreadable one."""
        self._add(self._events([7]))

    def withdraw_a_file(self):
        if len(files := sorted((self.folder / "events").iterdir())) > 1:
            files[-1].unlink()

    def change_people(self):
        """One goes, one changes sex and coverage, and one whose claims came first arrives."""
        gone, changed = self._some()[:2]
        self.persons.loc[self.persons["person_id"] == changed, "sex"] = "U"
        self.coverage.loc[self.coverage["person_id"] == changed, "start_date"] = "2012-06-01"
        self.persons = self.persons[self.persons["person_id"] != gone].reset_index(drop=True)
        self.persons.loc[len(self.persons)] = 9000, 1960, "F"
        self.coverage.loc[len(self.coverage)] = 9000, "2012-01-01", "2015-01-01"
        self._save_people()

    def copy_again(self):
        pd.read_parquet(self._file(0)).sample(frac=1, random_state=self.random).to_parquet(self._file(0))

    def add_claims_for_everyone(self):
        self._add(self._events(np.arange(self.people)))

    def _some(self):
        return self.random.choice(self.people, 3, replace=False)

    def _events(self, ids):
        codes = self.random.integers(0, 16, len(ids))
        columns = {
            "person_id": ids,
            "date": self._dates(self.random.integers(0, self.last_day, len(ids))),
            "kind": np.where(codes < 6, "drug", "diagnosis"),
            "code": [f"c{code}" for code in codes],
            "days_supply": self.random.choice([0, 30, 90], len(ids)),
        }
        return pd.DataFrame(columns)

    def _dates(self, days):
        return list((FIRST_DAY + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d"))

    def _add(self, rows):
        rows.reset_index(drop=True).to_parquet(self._file(self.files))
        self.files += 1

    def _file(self, number):
        return self.folder / "events" / f"{number:03}.parquet"

    def _save_people(self):
        self.persons.to_parquet(self.folder / "persons.parquet")
        self.coverage.to_parquet(self.folder / "coverage.parquet")
