import gzip
from datetime import date

import pytest

from keyaki.core.errors import KeyakiError
from keyaki.core.tables import Field, Mode
from keyaki.core.types import Kind
from tests.storage.gateway import DATASET, ID

FIELDS = (ID, Field("name", Kind.STRING))
CLEAN = 'id,name,day\n1,"Zoë, ""Z""",2025-03-05\n2,,\n3,"",2025-03-07\n'
CLEAN_ROWS = [(1, 'Zoë, "Z"', date(2025, 3, 5)), (2, None, None), (3, "", date(2025, 3, 7))]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN, {"skip_leading_rows": 1}),
        (CLEAN.rstrip(), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n"), {"skip_leading_rows": 1}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.replace(",", ";").replace("ë;", "ë,"), {}),
        (CLEAN.replace(",", "\t").replace("ë\t", "ë,"), {}),
        (CLEAN.replace("2025-03-0", "2025/3/"), {}),
        ('The "best" report\n\n' + CLEAN, {"skip_leading_rows": 3}),
        (CLEAN.replace("2,,", r"2,\N,\N"), {"null_markers": (r"\N",)}),
        (CLEAN.replace("2,,", "2"), {"allow_jagged_rows": True}),
        (CLEAN.replace("2,,", "2,,,x,y"), {"ignore_unknown_values": True}),
        (CLEAN.encode("latin-1"), {"encoding": "iso-8859-1"}),
        (("\ufeff" + CLEAN).encode("utf-16-le"), {"encoding": "UTF-16LE"}),
        (gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()), {}),
    ],
    ids=range(17),
)
async def test_a_file_as_people_save_it_gives_the_same_table(loads, content, options):
    assert (await loads.run("csv", content, **options)).notes == ()
    assert loads.schema() == {"id": "INT64", "name": "STRING", "day": "DATE"}
    assert loads.values() == CLEAN_ROWS


@pytest.mark.parametrize(
    ("values", "type_"),
    [
        (["true", "FALSE"], "BOOL"),
        (["yes", "No"], "BOOL"),
        (["F", "F"], "STRING"),
        (["1", "-2.5e3"], "FLOAT64"),
        (["1", "12345678901234567890123"], "NUMERIC"),
        (["10", "007"], "STRING"),
        (["01/02/2024", "03/04/2024"], "STRING"),
        (["2025-02-30", "2025-03-01"], "STRING"),
        (["10:00:00", "23:59:59.5"], "TIME"),
        (["2025-03-05", "2025-03-05 10:00:00+09:00"], "TIMESTAMP"),
    ],
)
async def test_detection_loses_nothing(loads, values, type_):
    await loads.run("csv", "\n".join(["first name", *values]), skip_leading_rows=1)
    assert loads.schema() == {"first_name": type_}


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ('id,x\n1,"1,234.50"\n2,5\n', "Column x is STRING because of '1,234.50'"),
        ("id;x\n1;1.200\n2;5\n", "Column x is STRING because of '1.200'"),
        ("id,x\n1,5 Mar 2025\n", "Column x is STRING because of '5 Mar 2025'"),
        ("id,x\n1,1\n2,2\nTotal,3\n", "Column id is STRING because of 'Total'"),
        ("id,x\n1,1\n,\n", "Line 3 of 0.csv has no values"),
        ("name,city\nAda,London\n", "0.csv seems to have no header"),
    ],
)
async def test_what_detection_could_not_settle_is_noted(loads, content, note):
    [noted] = (await loads.run("csv", content)).notes
    assert noted.startswith(note)


async def test_columns_without_a_header_are_named_as_in_bigquery(loads):
    await loads.run("csv", "a,1,1.5\nb,2,2.5\n")
    assert list(loads.schema()) == ["string_field_0", "int64_field_1", "double_field_2"]
    assert len(loads.rows()) == 2


async def test_a_header_is_known_again_by_the_names_that_it_gave(loads):
    await loads.run("csv", "First name,Home town\nAda,London\n", skip_leading_rows=1)
    await loads.run("csv", "First name,Home town\nAlan,Wilmslow\n")
    assert loads.values() == [("Ada", "London"), ("Alan", "Wilmslow")]


async def test_headers_match_columns_by_name_and_a_schema_by_position(loads):
    await loads.run("csv", "id,name\n1,a\n", "NAME,id\nb,2\n", "", "id,name\n", "0,z\n")
    await loads.run("csv", "name,id\n007,3\n")
    await loads.run("csv", "4,d\n")
    await loads.run("csv", "x,y\n5,e\n", fields=FIELDS, skip_leading_rows=1)
    await loads.run("csv", "6,f\n", autodetect=False)
    assert loads.values() == [
        (1, "a"),
        (2, "b"),
        (0, "z"),
        (3, "007"),
        (4, "d"),
        (5, "e"),
        (6, "f"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,a\n\nx,b\n", r"0.csv, line 3, column 1 \(id\): Cannot read 'x' as INT64"),
        ('1,"a\nb"\nx,c\n', r"line 3, column 1 \(id\)"),
        ("1,a\n,b\n", r"line 2, column 1 \(id\): Required field id"),
        ("1,a\n2\n", "line 2, column 2: Expected 2 values separated by ',', found 1"),
        ("1,a\n2,b,c\n", "line 2, column 3: Expected 2 values"),
        ('1,a\n2,"b\n3,c\n', "line 2: A quote is opened here and never closed"),
        ('1,"say "hi" now"\n', "line 1: Text follows a closing quote"),
        (b"1,a\n2,caf\xe9\n", "line 2: This is not UTF-8 text"),
        ("1,a\n".encode("utf-16-le"), "line 1: This is not UTF-8 text"),
        (gzip.compress(b"1,a\n" * 1000)[:-10], "gzip file is damaged"),
    ],
    ids=range(10),
)
async def test_a_bad_row_is_named_and_nothing_is_loaded(loads, content, message):
    with pytest.raises(KeyakiError, match=message):
        await loads.run("csv", content, fields=(Field("id", Kind.INT64, Mode.REQUIRED), FIELDS[1]))
    assert loads.gateway.tables(DATASET) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Sales report\n" + CLEAN, "line 1: 'Sales report' looks like a title"),
        ("Sales report,,\n" + CLEAN, "line 1: 'Sales report' looks like a title"),
        ("id,ID\n1,2\n", "column 2: The header has the name ID twice"),
        ("", "0.csv: No schema can be detected"),
    ],
)
async def test_an_ambiguous_file_is_refused_with_the_cause(loads, content, message):
    with pytest.raises(KeyakiError, match=message):
        await loads.run("csv", content)


async def test_a_row_past_the_limit_is_refused(loads, monkeypatch):
    monkeypatch.setattr("keyaki.core.rows.lines.MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(KeyakiError, match="line 2: The row is longer than"):
        await loads.run("csv", gzip.compress(b"1,a\n2," + b"x" * 3_000_000), fields=FIELDS)


class TestPieces:
    @pytest.fixture(autouse=True)
    def small_pieces(self, monkeypatch):
        monkeypatch.setattr("keyaki.root.loading.pieces.TEXT_PIECE_BYTES", 100)
        monkeypatch.setattr("keyaki.slot.loading.text._BLOCK_CHARACTERS", 30)

    @pytest.mark.parametrize("name", ["é", "x" * 250, 'a"b'])
    @pytest.mark.parametrize("ending", ["\n", "\r\n"])
    async def test_every_row_is_read_once_and_in_order(self, loads, name, ending):
        await loads.run("csv", ending.join(["id,name", *(f"{n},{name}" for n in range(40))]))
        assert len(loads.pieces) > 1
        assert loads.values() == [(n, name) for n in range(40)]

    async def test_line_breaks_in_values_keep_a_file_whole(self, loads):
        await loads.run("csv", "".join(f'{n},"a\n{n},b"\n' for n in range(40)), fields=FIELDS)
        assert loads.values() == [(n, f"a\n{n},b") for n in range(40)]

    async def test_an_error_counts_lines_from_the_start_of_the_file(self, loads):
        with pytest.raises(KeyakiError, match="line 91, column 1"):
            await loads.run("csv", "1,a\n" * 90 + "x,a\n", fields=FIELDS)

    async def test_bad_rows_are_counted_across_pieces(self, loads):
        content = ("1,a\n" * 30 + "x,a\n") * 2 + "1,a\n" * 30 + "too,many,values\n"
        with pytest.raises(KeyakiError, match="has 3 bad rows, and maxBadRecords is 2"):
            await loads.run("csv", content, fields=FIELDS, max_bad_records=2)
        outcome = await loads.run("csv", content, fields=FIELDS, max_bad_records=3)
        assert (outcome.output_rows, outcome.bad_records) == (90, 3)
        assert loads.values() == [(1, "a")] * 90
