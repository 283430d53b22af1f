import gzip
from functools import partial

import pandas as pd
import pyreadstat
import pytest

from rxcohort.claims.intake.files import sas, text
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.marketscan import latest_versions
from rxcohort.claims.intake.references import read_reference
from rxcohort.errors import UserError

CLEAN = 'person_id,code,note\n007,003.1,"a, b"\n8,,c\n'
ROWS = [["007", "003.1", "a, b"], ["8", None, "c"]]


def read(folder, content, name="events.csv", columns=("person_id", "code", "note")):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_reference(None, TableFinder(str(folder)).find(["events"]), list(columns))
    return rows.where(rows.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "person_id;code;note\n007;003.1;a, b\n8;NULL;c\n",
        "NOTE\tPerson ID\tCODE\na, b\t007\t003.1\nc\t8\t\n",
        "sep=|\nperson_id|code|note|\n007|003.1|a, b|\n8||c|\n",
        'Claims, "as of, today,,,\n\n' + CLEAN,
        ' person_id , code , note\n 007 , 003.1 , "a, b"\n,,\n\n   \n8, ,c,\n',
    ],
)
def test_csv_reads_the_same_however_it_was_saved(tmp_path, content):
    assert sorted(read(tmp_path, content)) == ROWS


def test_gzip_and_folders(tmp_path):
    (tmp_path / "Events").mkdir()
    (tmp_path / "Events/_SUCCESS").touch()
    (tmp_path / "Events/a.csv").write_text('code;person_id;note\n003.1;007;"a, b"\n')
    assert read(tmp_path, gzip.compress(b"A title\nperson_id,code,note\n8,,c\n"), "Events/b.CSV.GZ") == ROWS


@pytest.mark.parametrize("piece_bytes", [1, 7, 50])
def test_pieces_of_a_file_hold_each_row_once(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    content = "person_id,code,note\r\n" + "".join(f"{n},{n * n},x\r\n" for n in range(30))
    assert read(tmp_path, content) == [[str(n), str(n * n), "x"] for n in range(30)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("events.csv", CLEAN[:-4], "cut short"),
        ("events.csv.gz", gzip.compress(CLEAN.encode() + b"9,1,x\n" * 200_000)[:-30], "cut short"),
        ("events.parquet", b"PAR1 and no more", "cut short"),
        ("events.sas7bdat", b"\0" * 50, "cut short"),
        ("events.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("events.csv", CLEAN.replace("c\n", "\xe9\n").encode("latin-1"), "not UTF-8"),
        ("events.csv", "", "is empty"),
        ("events.csv", 'person_id,code,note\n1,2,"5 inch\n3,4,b\n', "quotation mark"),
        ("events.csv", CLEAN.replace("code", "cod"), "no column code. Did you mean cod"),
        ("events.csv", "person_id,code,CODE,note\n", "more than one column code"),
        ("event.csv", CLEAN, "no table events.* Did you mean event"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, name)


def test_one_table_in_two_formats_is_refused(tmp_path):
    (tmp_path / "events.parquet").touch()
    with pytest.raises(UserError, match="are the same table"):
        read(tmp_path, CLEAN)


def test_sas_is_read_in_ranges_and_a_cut_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(sas, "PIECE_ROWS", 700)
    path = tmp_path / "events.sas7bdat"
    pyreadstat.write_sas7bdat(pd.DataFrame({"PERSON_ID": range(2000), "CODE": ["031 ", ""] * 1000}), str(path))
    assert read(tmp_path, None, columns=["person_id", "code"]) == [
        [str(n), None if n % 2 else "031"] for n in range(2000)
    ]
    with pytest.raises(UserError, match="cut short"):
        read(tmp_path, path.read_bytes()[:-9000], path.name, ["person_id"])


def test_a_version_follows_the_table_and_nothing_beside_it(tmp_path):
    def version():
        return TableFinder(str(tmp_path)).find(["events"])[0].version(None)

    (tmp_path / "events").mkdir()
    (tmp_path / "events/1.csv").write_text(CLEAN)
    before = version()
    (tmp_path / "warehouse").mkdir()
    assert version() == before
    (tmp_path / "events/2.csv").write_text(CLEAN)
    assert version() != before


def test_marketscan_needs_every_table_of_every_year():
    names = [f"{database}{letter}{year}1" for database in ("ccae", "mdcr") for letter in "doti" for year in (12, 13)]
    tables, notes = latest_versions([*names, "CCAED122", "ccaea121", "ccaef131", "mdcrf131"], "here")
    assert tables["D"] == ["CCAED122", "ccaed131", "mdcrd121", "mdcrd131"]
    assert notes == [("D", "ccaed121 not read: CCAED122 is a later version", 0)]
    with pytest.raises(UserError, match="tables of mdcr13, but not mdcri13"):
        latest_versions([name for name in names if name != "mdcri131"], "here")
    with pytest.raises(UserError, match="named alike"):
        latest_versions([f"{year}/ccae{letter}" for year in (2014, 2015) for letter in "dot"], "here")
    with pytest.raises(UserError, match="no MarketScan table T"):
        latest_versions([name for name in names if name[4] != "t"], "here")


def test_marketscan_years_before_2000_predate_table_f():
    names = [f"ccae{letter}{year}1" for letter in "dot" for year in ("99", "04")]
    assert latest_versions([*names, "ccaef041"], "here")[0]["F"] == ["ccaef041"]


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
@pytest.mark.parametrize("is_odd", [lambda n: n % 7 < 2, lambda n: n > 90, lambda n: 20 < n < 70, lambda n: True])
def test_rows_with_spare_separators_keep_their_places(tmp_path, monkeypatch, block_bytes, is_odd):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    rows = "".join(f"{n},a,b" + "," * is_odd(n) + "\n" * (1 + (n % 9 == 0)) for n in range(100))
    assert read(tmp_path, "person_id,code,note\n" + rows) == [[str(n), "a", "b"] for n in range(100)]


@pytest.mark.parametrize("code", [389, 401.9, 192671, "0389"])
def test_a_list_of_diagnoses_is_refused_if_a_workbook_may_have_lost_their_zeros(tmp_path, code):
    pd.DataFrame({"drug": ["aspirin"], "outcome": [code]}).to_excel(tmp_path / "known.xlsx", index=False)
    read = partial(
        read_reference, None, TableFinder(str(tmp_path)).find(["known"]), ["drug", "outcome"], diagnoses=["outcome"]
    )
    if code in (389, 401.9):
        with pytest.raises(UserError, match=f"outcome of .* such as {code} as numbers"):
            read()
    else:
        assert read()["outcome"].tolist() == [str(code)]
