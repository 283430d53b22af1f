import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rxcohort.claims.intake.files import text, workbook
from rxcohort.claims.intake.files.listing import TableFinder, named_file
from rxcohort.claims.intake.files.reading import BUCKET, open_sheets
from rxcohort.errors import UserError

CSV = b"id,code\n007,a\n"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def book(**sheets):
    saved, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = saved.create_sheet(name)
        for row in rows:
            sheet.append(row)
    saved.save(buffer)
    return buffer.getvalue()


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def save(folder, files):
    """None stands for a link to nothing."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (folder / name).symlink_to(folder / "gone")
        else:
            (folder / name).write_bytes(content)


def sheets(folder, files, pattern="events", encoding="utf-8", spark=None):
    save(folder, files)
    return open_sheets(spark, TableFinder(str(folder), encoding=encoding).find([pattern]), ["id", "code"])


def rows(found, columns=("id", "code")):
    tables = [sheet.collect(columns).astype(object) for sheet in found]
    return [row for table in tables for row in table.where(table.notna(), None).to_numpy().tolist()]


PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    ".zip": lambda content: zipped({"in/x.csv": content, "README.txt": "a", "__MACOSX/in/._x.csv": "b"}),
}


@pytest.mark.parametrize(("prefix", "pattern"), [("events_", "events_*"), ("events/", "events")])
@pytest.mark.parametrize("inner", ["", ".csv"])
def test_every_compressed_year_is_read(tmp_path, prefix, pattern, inner):
    files = {f"{prefix}{n}{inner}{suffix}": pack(CSV) for n, (suffix, pack) in enumerate(PACKERS.items())}
    assert rows(sheets(tmp_path, files, pattern)) == [["007", "a"]] * 4


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".zst"])
def test_joined_compressed_streams_are_read_to_the_end(tmp_path, suffix):
    content = PACKERS[suffix](CSV) + PACKERS[suffix](b"8,b\n")
    assert rows(sheets(tmp_path, {f"events.csv{suffix}": content})) == [["007", "a"], ["8", "b"]]


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_cut_compressed_file_is_refused(tmp_path, suffix):
    content = PACKERS[suffix](CSV + b"".join(b"%d,a\n" % n for n in range(200_000)))
    with pytest.raises(UserError, match=f"events.csv{suffix} is cut short"):
        rows(sheets(tmp_path, {f"events.csv{suffix}": content[:-40]}))


def test_a_damaged_zip_is_refused(tmp_path):
    content = bytearray(zipped({"x.csv": CSV + b"".join(b"%d,a\n" % n for n in range(200_000))}))
    content[-5000] ^= 1
    with pytest.raises(UserError, match=r"events\.zip"):
        rows(sheets(tmp_path, {"events.zip": content}))


UNREADABLE = {
    ".csv.xz": lzma.compress(CSV),
    **dict.fromkeys((".7z", ".7z.001", ".json", ".json.gz", ".csv.bak", ".csv~", ".tmp", ".csv.gz.part"), CSV),
    **dict.fromkeys((".sas7bdat.gz", ".tar.gz", ".parquet.gz", ""), gzip.compress(CSV)),
    ".zip": zipped({"a.csv": CSV, "b.csv": CSV}),
    ".ZIP": zipped({"a.sas7bdat": CSV}),
    ".csv": None,
}


@pytest.mark.parametrize("suffix", UNREADABLE)
@pytest.mark.parametrize(("prefix", "pattern"), [("events_", "events_*"), ("events/a/", "events")])
def test_a_file_that_cannot_be_read_is_refused_by_name(tmp_path, prefix, pattern, suffix):
    with pytest.raises(UserError, match=f"2016{suffix}"):
        sheets(tmp_path, {f"{prefix}2015.csv": CSV, f"{prefix}2016{suffix}": UNREADABLE[suffix]}, pattern)


@pytest.mark.parametrize("suffix", UNREADABLE)
def test_layouts_see_a_table_that_cannot_be_read(tmp_path, suffix):
    save(tmp_path, {f"death{suffix}": UNREADABLE[suffix]})
    finder = TableFinder(str(tmp_path))
    assert finder.names() == ["death"] and finder.has("death")
    with pytest.raises(UserError, match=f"death{suffix} "):
        open_sheets(None, finder.find(["death"]), [])


def test_a_link_to_a_lost_folder_is_refused(tmp_path):
    save(tmp_path, {"2016": None})
    with pytest.raises(UserError, match="2016 is a link"):
        TableFinder(str(tmp_path)).names("2016")


@pytest.mark.parametrize("folder", ["", "events/"])
def test_notes_are_passed_over(tmp_path, folder):
    notes = {folder + name: b"a" for name in ("events.pdf", "events.csv.md5", "README", "SHA256SUMS", "notes.md")}
    assert rows(sheets(tmp_path, {f"{folder}events.csv": CSV, **notes})) == [["007", "a"]]
    assert TableFinder(str(tmp_path)).names() == ["events"]


def test_a_file_named_like_a_licence_is_data(tmp_path):
    assert len(rows(sheets(tmp_path, {"events/licensed.csv": CSV, "events/unlicensed.csv": CSV}))) == 2


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-16-be", "UTF8"])
@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
@pytest.mark.parametrize("piece_bytes", [7, 101, 1 << 20])
def test_text_is_read_in_the_encoding_given(tmp_path, monkeypatch, encoding, suffix, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    content = ("Données\r\nid,code\r\n" + "1,Ménière €\r\n" * 50).encode(encoding)
    files = {f"events.csv{suffix}": PACKERS.get(suffix, bytes)(content)}
    assert rows(sheets(tmp_path, files, encoding=encoding)) == [["1", "Ménière €"]] * 50
    part = named_file(str(tmp_path / f"events.csv{suffix}"), encoding)
    assert len(rows(open_sheets(None, [part], []))) == 50
    assert part.version(None) == named_file(part.location).version(None)


@pytest.mark.parametrize(
    ("saved", "given"), [("cp1252", "utf-8"), ("utf-16", "utf-8"), ("utf-8", "utf-16"), ("utf-16", "cp1252")]
)
def test_text_in_another_encoding_names_the_setting(tmp_path, saved, given):
    with pytest.raises(UserError, match=r"events\.csv is not .* source\.encoding"):
        rows(sheets(tmp_path, {"events.csv": "id,code\n1,é\n".encode(saved)}, encoding=given))


def test_a_cut_is_noticed_in_any_encoding(tmp_path):
    with pytest.raises(UserError, match="cut short"):
        rows(sheets(tmp_path, {"events.csv": "id,code\n1,a\n2".encode("utf-16")}, encoding="utf-16"))


TABLE = [
    ["Claims, 2015"],
    [],
    ["id", "code", "day", "paid", "mixed", "long"],
    [7, " 0031", date(2015, 1, 31), True, 250.0, 1234567890123456],
    [],
    ["NA", "V58", datetime(2015, 2, 1, 9), False, "V58"],
]


def test_a_workbook_keeps_the_types_of_its_cells(tmp_path):
    (sheet,) = sheets(tmp_path, {"events.xlsx": book(claims=TABLE)})
    assert list(sheet.types.values())[:4] == ["double", "string", "date", "boolean"]
    assert rows([sheet], ["id", "code", "day", "paid"]) == [
        [7.0, "0031", date(2015, 1, 31), True],
        [None, "V58", date(2015, 2, 1), False],
    ]
    with pytest.raises(UserError, match="column mixed has numbers among other values"):
        sheet.collect(["mixed"])
    with pytest.raises(UserError, match="column long has numbers of over 15 digits"):
        sheet.collect(["long"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (book(first=TABLE, second=TABLE), "has several sheets: first, second"),
        (book(), "is empty"),
        (book(first=TABLE)[:-99], "is cut short"),
        (bytes(2 << 20), "is larger than 1 MB"),
    ],
    ids=range(4),
)
def test_a_bad_workbook_is_named_with_its_fault(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(workbook, "MOST_BYTES", 1 << 20)
    with pytest.raises(UserError, match=f"events.xlsx {message}"):
        sheets(tmp_path, {"events.xlsx": content})


PARTITIONED = {
    "events/kind=drug/year=2015/x.csv": CSV,
    "events/kind=a%2Fb/year=__HIVE_DEFAULT_PARTITION__/n=1.csv": CSV,
    "events/kind=other/year=2016/x.csv": b"id,code,kind\n8,b,own\n",
}


def test_partition_folders_are_columns(tmp_path):
    found = sheets(tmp_path, PARTITIONED)
    assert rows(found, ["kind", "id", "year"]) == [["a/b", "007", None], ["drug", "007", "2015"], ["own", "8", "2016"]]
    assert rows(found, ["year"]) == [[None], ["2015"], ["2016"]]


NAMES = ['"Open', "plain", '5" gauze', 'closed"', '"Half" quoted', 'a "b" c', '"', '"last']


@pytest.mark.parametrize("piece_bytes", [20, 1 << 20])
@pytest.mark.parametrize("end", ["", "\n"])
def test_athena_never_quotes(tmp_path, monkeypatch, piece_bytes, end):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    lines = ["concept_id\tconcept_name\tdomain_id", *(f"{n}\t{name}\tDrug" for n, name in enumerate(NAMES))]
    found = sheets(tmp_path, {"CONCEPT.csv": ("\n".join(lines) + end).encode()}, "concept")
    assert rows(found, ["concept_name", "domain_id"]) == [[name, "Drug"] for name in NAMES]


@pytest.mark.parametrize("column", ["name", "concept_name"])
def test_tab_separated_text_may_quote(tmp_path, column):
    content = f'id\t{column}\tcode\n"1"\t"a\tb"\tx\n2\t"a ""b"" c"\t""\n3\t"a\nb"\tz\n4\td\tz\n'
    assert rows(sheets(tmp_path, {"events.tsv": content.encode()}), ["id", column, "code"]) == [
        ["1", "a\tb", "x"],
        ["2", 'a "b" c', None],
        ["3", "a\nb", "z"],
        ["4", "d", "z"],
    ]


@pytest.mark.parametrize("folder", ["events", "events/year=2015"])
def test_parquet_files_of_different_types_are_read_apart(spark, tmp_path, folder):
    files = {
        f"{folder}/1.parquet": parquet(id=[1], code=["a"]),
        f"{folder}/2.parquet": parquet(id=["002"], code=["b"]),
        f"{folder}/3.parquet": parquet(id=[3], code=pa.array(["c"], pa.large_string()), more=[0]),
        f"{folder}/4.parquet": parquet(id=[4], code=[None]),
        f"{folder}/README.md": b"a note",
    }
    found = sheets(tmp_path, files, spark=spark)
    assert [sorted(rows([sheet])) for sheet in found] == [[[1, "a"], [3, "c"]], [["002", "b"]], [[4, None]]]
    assert "more" in found[0].types and found[1].location.endswith("2.parquet")
    assert all(sheet.types["code"] == "string" and ("year" in sheet.types) == ("=" in folder) for sheet in found)


def test_workers_read_partitions_archives_encodings_and_workbooks(spark, tmp_path):
    files = {
        "events_1/day=x/a.zip": zipped({"a.csv": "id,code\n1,é\n".encode("utf-16")}),
        "events_2.xlsx": book(claims=TABLE),
    }
    found = sheets(tmp_path, files, "events_*", "utf-16")
    read = [row[:3] for sheet in found for row in sheet.read(spark, {"day": "a", "code": "b"}).collect()]
    assert read == [("x", "é", False), (date(2015, 1, 31), "0031", False), (date(2015, 2, 1), "V58", False)]


@pytest.mark.slow
def test_spark_and_the_listing_agree_on_a_files_bucket(spark, tmp_path):
    (tmp_path / "events").mkdir()
    pq.write_table(pa.table({"id": [1], "_metadata": [{"file_size": 5}]}), tmp_path / "events/a.parquet")
    (tmp_path / "more.csv").write_text("id\n1\n")
    for part in TableFinder(str(tmp_path)).find(["events", "more"]):
        (sheet,) = open_sheets(spark, [part], ["id"])
        assert sheet.read(spark, {"id": "id"}).first()[BUCKET] == part.files[0].size % 251 == part.files[0].bucket
