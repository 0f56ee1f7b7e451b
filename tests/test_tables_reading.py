"""A file as people save it gives the features of the clean one, or a message that names the cause."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import vicinal
from vicinal.tables.features.training import prepare
from vicinal.tables.reading import formats
from vicinal.tables.reading.cells import Conventions, read_numbers
from vicinal.tables.reading.dates import read_dates, read_times

HEADER = ["Height", "Income", "Town", "Joined", "Kind"]


def clean_rows():
    random = np.random.default_rng(0)
    return [
        [
            "" if row == 4 else f"{random.normal(170, 9):.1f}",
            f"{random.uniform(500, 90_000):.2f}",
            ["Zürich", "São Paulo, SP", "Köln"][row % 3],
            "" if row == 6 else str(datetime.date(2024, 1, 1) + datetime.timedelta(int(random.integers(300)))),
            ["owner", "tenant"][row % 2],
        ]
        for row in range(30)
    ]


def as_csv(rows=None, header=HEADER, separator=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n", **options).writerows([header, *(rows or clean_rows())])
    return file.getvalue()


def changed(column, change):
    return [[change(cell) if at == column else cell for at, cell in enumerate(row)] for row in clean_rows()]


def dates_as(pattern):
    return as_csv(changed(3, lambda cell: cell and datetime.date.fromisoformat(cell).strftime(pattern)))


def trained(source, target="kind", **options):
    return prepare(source, target, **options)


def kinds(table, **options):
    count = len(next(iter(table.values())))
    extra = {"x": np.random.default_rng(1).normal(size=count), "kind": ["a", "b"] * (count // 2)}
    return {column.name: column.kind for column in trained(table | extra, **options).columns}


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


CLEAN = as_csv()
GERMAN = [[cell.replace(".", ",") for cell in row] for row in clean_rows()]
SAME = {
    "semicolons and decimal commas": as_csv(GERMAN, separator=";"),
    "quoted decimal commas": as_csv(GERMAN),
    "tabs": as_csv(separator="\t"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title and details": "Survey,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "comment": "# one, two, three, four, five, six\n" + CLEAN,
    "separator line": "sep=;\n" + as_csv(separator=";"),
    "empty rows": CLEAN.replace("owner\n", "owner\n\n   \n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("owner\n", "owner,\n"),
    "spaces after separators": CLEAN.replace(", ", "~").replace(",", ", ").replace("~", ", "),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "code fence": f"```csv\n{CLEAN}```\n",
    "totals": CLEAN + "Total,1234567,,,\n",
    "totals, averages and a footnote": CLEAN + "Total (30),1234567,,,\nMean,41152,,,\n\nSource: our survey\n",
    "averages": CLEAN + "Average,41152,,,\n",
    "header repeated": CLEAN.replace("owner\n", f"owner\n\ufeff{','.join(HEADER)}\n", 2),
    "units": as_csv([["cm", "EUR", "", "", ""], *clean_rows()]),
    "three rows of header": as_csv([["c", "c", "d", "t", "d"], ["", "", "", "", "class"], *clean_rows()]),
    "dashes below the header": as_csv([["-"] * 5, *clean_rows()]),
    "notes as wide as the table": "north,and,,east,only\nsee,,,,map\n" + CLEAN + "Checked,,,,\n,,,,twice\n",
    "header in a comment": "# From a survey\n#\n# " + CLEAN.replace("\n", "\n#\n", 1),
    "section titles": CLEAN.replace("owner\n", "owner\nNew members\n", 3),
    "row names as R writes them": as_csv([[number + 1, *row] for number, row in enumerate(clean_rows())]),
    "numbers kept as text": as_csv(changed(1, lambda cell: f"'{cell}")),
    "header case and spaces": as_csv(header=[f" {name.upper()} " for name in HEADER]),
    "column order": as_csv([row[::-1] for row in clean_rows()], HEADER[::-1]),
    "category case": CLEAN.replace("Köln", " KO\u0308LN ", 2).replace("owner", "Owner", 3),
    "money": as_csv(changed(1, lambda cell: f"${float(cell):,.2f}")),
    "unit in cells": as_csv(changed(0, lambda cell: cell and f"{cell} cm")),
    **{
        f"missing as {text}": as_csv(changed(0, lambda cell, text=text: cell or text))
        for text in ("NA", "#N/A", "-", "?", "-999")
    },
    **{
        f"dates as {pattern}": dates_as(pattern)
        for pattern in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT01:00:00+01:00")
    },
}


def assert_same(found, expected):
    assert not any("left out" in note for note in found.notes)
    np.testing.assert_array_equal(found.matrix, expected.matrix)
    np.testing.assert_array_equal(found.y, expected.y)
    assert found.classes == expected.classes == ["owner", "tenant"]


@pytest.mark.parametrize("form", SAME)
def test_messy_file_reads_as_the_clean_one(write, form):
    assert_same(trained(write(SAME[form])), trained(write(CLEAN, "clean.csv")))


def test_clean_file_has_the_right_values(write):
    height, income, _, joined, _ = clean_rows()[0]
    days = (datetime.date.fromisoformat(joined) - datetime.date(1970, 1, 1)).days
    assert trained(write(CLEAN)).matrix[0].tolist() == [float(height), float(income), days, 0, 0, 1]


def test_other_formats_read_as_the_text_file(write, tmp_path):
    expected, frame = trained(path := write(CLEAN)), pl.read_csv(path, try_parse_dates=True)
    frame.write_parquet(tmp_path / "table [1].parquet")
    for source in tmp_path / "table [1].parquet", frame, pd.read_csv(path, parse_dates=["Joined"]):
        assert_same(trained(source), expected)


def test_workbook(write, tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter")
    frame = pl.read_csv(path := write(CLEAN), try_parse_dates=True)
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        frame.write_excel(book, "People", position="B3")
        frame.head(5).write_excel(book, "Draft")
    assert_same(trained(vicinal.Table(tmp_path / "book.xlsx", sheet="People")), trained(path))
    with pytest.raises(ValueError, match=r"'People', 'Draft'.*--sheet"):
        trained(tmp_path / "book.xlsx")


def test_cells_survive_any_block_boundary(write, monkeypatch):
    rows = [[str(row), ['two\nlines, "quoted"', "plain", "a,b"][row % 3]] for row in range(40)]
    path = write(as_csv(rows, ["n", "text"]) + '40,a 5" nail\n41,last')
    for size in 7, 50, 2**20:
        monkeypatch.setattr(formats, "BLOCK_BYTES", size)
        assert vicinal.Table(path).read()["text"].to_list() == [*(row[1] for row in rows), 'a 5" nail', "last"]


def test_windows_letter_deep_in_a_file(write):
    path = write(("a,b\n" + "1,plain\n" * 20_000 + "2,señor\n").encode("cp1252"))
    assert vicinal.Table(path).read()["b"][-1] == "señor"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("letter", "é€ñ")
def test_lone_letter(write, encoding, letter):
    assert vicinal.Table(write(f"a,b\n{letter},2\n".encode(encoding))).read()["a"][0] == letter


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",,x,y\np,q,r,s\nt,u,v,w\n", ["column 1", "column 2", "x", "y"]),
        ("Title\na,b,c\n1,,\n2,,\n3,,4\n", ["a", "b", "c"]),
        ("a,b,\n1.5,q,checked\n2.5,r,checked\n", ["a", "b", "column 3"]),
        ("Sales,spring\nshop,2020,2021\nq,1,2\n", ["shop", "2020", "2021"]),
        ("a,A,2020,2021\n1,2,3,4\n", ["a", "A_2", "2020", "2021"]),
        ("^a$,*\n1,2\n", ["^a$ ", "*"]),
    ],
)
def test_odd_headers(write, content, names):
    assert vicinal.Table(write(content)).read().columns == names


@pytest.mark.parametrize("last", ["Average,3", "Total,5\nTotal,4", "Total,5\nFair,4", "rating,3"])
def test_rows_that_only_resemble_a_summary_are_kept(write, last):
    lines = f"rating,x\nGood,1\nPoor,2\n{last}".splitlines()
    assert vicinal.Table(write("\n".join(lines))).read().rows() == [tuple(line.split(",")) for line in lines[1:]]


def test_long_whole_numbers_with_gaps_keep_their_digits():
    frame = pd.DataFrame({"account": pd.array([2**60 + 1, None], dtype="Int64")})
    assert vicinal.Table(frame).read()["account"].to_list() == [2**60 + 1, None]


def test_typed_columns(random):
    seconds = random.integers(1, 10**5, 20).tolist()
    table = {
        "wait": [datetime.timedelta(seconds=each) for each in seconds],
        "clock": [datetime.time(each % 24, 30) for each in seconds],
        "kind": [True, False] * 10,
    }
    for source in table, pd.DataFrame(table):
        np.testing.assert_allclose(trained(source).matrix, [[each % 24 + 0.5, each] for each in seconds])


def test_named_encoding(write):
    path = write("a,город\n1,Омск\n".encode("cp1251"))
    assert vicinal.Table(path, encoding="cp1251").read().to_dicts() == [{"a": "1", "город": "Омск"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "table is empty"),
        ("a,kind\n", "no rows"),
        ("a\0,\0b\0\n\0", "--encoding"),
        ("5.1,3.5,x\n4.9,3.0,y\n", "--header-row"),
        ("size,kind\n7,5,a\n2,5,b\n", "row 2 of the file has more cells"),
        (CLEAN + "1,2,Bern,2024-01-01,owner,extra\n", "row 32 of the file has more cells"),
        (CLEAN + "1,2,Bern,2024-01-01,owner\n" * 300 + "1,2,Bern,2024-01-01,owner,,extra\n", "row 332 of the file"),
        (CLEAN + '1,2,"Bern,2024-01-01,owner\n1,2,Bern,2024-01-01,owner\n', "quote is never closed"),
        (CLEAN + '1,2,"Bern,2024-01-01,owner\n1,2,"Chur",2024-01-01,owner\n', "quote is never closed"),
        ("day,kind\n01/02/2024,a\n03/04/2024,b\n", "'01/02/2024' in column 'day'.*--dates"),
        ("size;kind\n1.234;a\n567;b\n", "'1.234' in column 'size'.*--decimal"),
        ('size,kind\n"1,234",a\n567,b\n', "'1,234' in column 'size'.*--decimal"),
        ("size;kind\n1.234;a\n.;b\n567;b\n", "'1.234' in column 'size'.*--decimal"),
        ("lap,kind\n59:30,a\n1:00:10,b\n", "'59:30' in column 'lap'.*hours:minutes:seconds"),
        ("day,kind\n" + "".join(f"31/01/{year:02},a\n" for year in range(0, 100, 9)), "century.*--earliest-year"),
        ("north,east\nsize,kind\n1,a\n2,b\n3,a\n", "no column 'kind'.*row 2 of the file.*--header-row"),
        ("size,kinds\n1,a\n2,b\n", "no column 'kind'. Did you mean 'kinds'"),
        ("size,kind\n1,a\n2,A \n", "only one class"),
        ("size,kind\n1,a\n1,b\n", "no column is left"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_file_names_the_cause(write, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        trained(write(content))


def test_options_settle_what_is_ambiguous(write):
    path = write("1.234;01/02/1970;a\n567;03/04/1970;b\n")
    table = vicinal.Table(path, header_row=0, decimal=",", dates="dmy")
    assert trained(table, "column 3").matrix.tolist() == [[1234, 31], [567, 92]]


def test_written_numbers():
    texts = ["1,234.5", "(12)", "−3", "7%", "€ 8", "1e-3", "1 000", "inf", "about 4", None]
    assert read_numbers(pl.Series(texts), Conventions()).to_list() == [
        1234.5,
        -12,
        -3,
        7,
        8,
        0.001,
        1000,
        None,
        None,
        None,
    ]


@pytest.mark.parametrize("texts", [["$12", "7", "€9", "$3"], ["10%", None, "0", "0.19"]])
def test_mixed_units_are_refused(texts):
    with pytest.raises(ValueError, match=r"'rate' mixes units, as in ('\$12' and '€9'|'10%' and '0.19')"):
        read_numbers(pl.Series("rate", texts), Conventions())


def test_a_sign_left_off_is_no_other_unit():
    assert read_numbers(pl.Series(["10%", "19", "0.5"]), Conventions()).to_list() == [10, 19, 0.5]


def test_dates_with_clocks():
    texts = ["1970-01-02 12:00", "1970-01-02T06:00:00Z", "Jan 3, 1970", "1/13/1970 6:00 PM"]
    assert read_dates(pl.Series(texts), Conventions())[0].to_list() == [1.5, 1.25, 2, 12.75]


def test_columns_that_say_nothing_are_left_out(random):
    count = 100
    table = {
        "line": np.arange(count) + 1,
        "shuffled": random.permutation(count),
        "restarting": np.tile(np.arange(50), 2),
        "customer_id": random.integers(10**9, size=count),
        "customerid": random.integers(10**9, size=count),
        "code": [f"K{number:05}" for number in random.permutation(count)],
        "story": [f"it was day {number} of many" for number in range(count)],
        "country": ["CH"] * count,
        "nothing": [None] * count,
        "lists": [[1]] * count,
        "store_id": random.integers(4, size=count),
        "postcode": random.choice(["01234", "98765", "00417"], count),
        "age": random.integers(18, 90, count),
        "sorted income": np.sort(random.integers(10**5, size=count)),
        "hour": np.arange(count) % 24,
        "amountpaid": random.integers(100, size=count),
    }
    assert list(kinds(table).values()) == [
        *["row number"] * 3,
        *["ID", "ID", "ID", "free text", "constant", "empty", "unsupported", "category", "category"],
        *["number"] * 5,
    ]
    assert kinds(table, keep=["LINE"], ignore=["age"]).items() >= {"line": "number", "age": "ignored"}.items()


def test_a_low_value_is_a_code_only_if_several_columns_share_it(random):
    def missing(width):
        table = {f"x{at}": np.r_[-200, -200, random.uniform(0, 50, 28)] for at in range(width)}
        return np.isnan(trained(table | {"kind": ["a", "b"] * 15}).matrix).sum()

    assert (missing(1), missing(3)) == (0, 6)


def test_none_can_be_a_class_and_na_when_told(random):
    table = {"x": random.normal(size=30), "kind": ["none", "mild", "NA"] * 10}
    assert trained(table).classes == ["mild", "none"]
    assert trained(vicinal.Table(table, missing=[""])).classes == ["mild", "NA", "none"]


def test_stray_text_among_numbers_is_reported_and_no_row_is_dropped(write):
    training = trained(write(CLEAN + "tall,,,,owner\n"))
    assert len(training.y) == 31
    assert "1 not a number, such as 'tall' in row 31" in training.columns[0].note


def test_nines_are_missing_among_few_values_too(random):
    training = trained({"answer": [1, 5, -999, 2] * 9, "x": random.normal(size=36), "kind": [0, 1, -99] * 12})
    assert training.classes == ["0", "1"]
    np.testing.assert_array_equal(training.matrix[:5, 0], [1, 5, 2, 1, np.nan])


def test_column_of_ticks_is_used():
    assert trained({"member": [1, None] * 5, "kind": ["a", "b"] * 5}).matrix[:2].tolist() == [[0, 1], [1, 0]]


def test_too_much_text_among_numbers_is_named(random):
    levels = ["<5" if row % 5 == 2 else f"{level:.2f}" for row, level in enumerate(random.uniform(5, 90, 30))]
    level, _ = trained({"level": levels, "x": random.normal(size=30), "kind": ["a", "b"] * 15}).columns
    assert (level.used, level.note) == (False, "6 not a number, such as '<5' in row 3")


def sales(subtotal, total):
    """Three regions of six shops, and the file that has their sums among them."""
    random = np.random.default_rng(0)
    data = []
    written = []
    for region in "north", "south", "west":
        rows = [[region, f"{region} {number}", *random.integers(100, 9000, 2).tolist()] for number in range(6)]
        data += rows
        written += [*rows, [region, subtotal, *np.sum([row[2:] for row in rows], axis=0)]]
    written.append([total, "", *np.sum([row[2:] for row in data], axis=0)])
    return [tuple(map(str, row)) for row in data], as_csv(written, ["region", "shop", "spring", "autumn"])


def streamed(table):
    return pl.concat(table.batches()).rows()


@pytest.mark.parametrize("labels", [("Subtotal", "Grand Total"), ("", ""), ("итого", "всего")])
def test_rows_that_sum_those_above_are_no_data(write, labels):
    data, content = sales(*labels)
    table = vicinal.Table(write(content))
    assert table.read().rows() == streamed(table) == data
    assert "rows 8, 15, 22, 23 of the file" in table.notes[0]


def test_data_is_not_taken_for_sums(write, random):
    tables = [random.integers(3, size=(40, 6)), random.lognormal(0, 3, (400, 1)).round(2), 2 ** np.c_[:40]]
    tables.append(np.c_[[0, 0, 0, 0, 12.10937, 12.10937, 0, 0, 0, 0, 12.10937]])
    for values in tables:
        content = as_csv([["a", *row] for row in values], ["kind", *(f"x{at}" for at in range(values.shape[1]))])
        assert vicinal.Table(write(content)).read().height == len(values)


@pytest.mark.parametrize("last", ["Total,1.4,7", "Total,,", "Mean,0.5,2", "P9,,", "P9,pending,pending", ",tall,"])
def test_doubtful_row_is_predicted_but_not_learned_from(write, last):
    table = vicinal.Table(write(f"name,x,y\nShell,0.5,1\nEsso,-1.2,5\nAral,2.2,3\n{last}\n"))
    assert len(streamed(table)) == 4
    assert table.notes[0].startswith("Kept, though perhaps no data: row 5 of the file")
    assert table.read().height == 3
    assert vicinal.Table(table.path, last_row=5).read().height == 4


def test_hashes_are_no_numbers(write, random):
    rows = [[random.bytes(8).hex(), f"name {number}"] for number in range(50)]
    assert vicinal.Table(write(as_csv(rows, ["hash", "name"]))).read().height == 50


def test_first_and_last_row(write, tmp_path):
    path = write("Title\na,b\n9,9\n\n1,2\n3,4\n8,8\nfar,too,many\n")
    assert vicinal.Table(path, first_row=5, last_row=6).read().rows() == [("1", "2"), ("3", "4")]
    assert vicinal.Table({"a": [1, 2, 3, 4]}, first_row=2, last_row=3).read()["a"].to_list() == [2, 3]
    with pytest.raises(ValueError, match="must be below the header"):
        vicinal.Table(path, first_row=2).read()


def test_utf_16_whose_letters_hold_the_byte_of_a_line_end(write):
    content = "a\tb\n" + "".join(f"{number}\tthank you for the quick delivery 😊\n" for number in range(3000))
    assert vicinal.Table(write(content.encode("utf-16"))).read()["b"].str.ends_with("😊").sum() == 3000


def test_what_is_written_reads_back_the_same(tmp_path):
    frame = pl.DataFrame({"=name": ["=1+1", "'=quoted", "-", "-5 kg", "'tis", "@home"], "b": ["-1.5"] * 6})
    vicinal.write_table(frame, tmp_path / "out.csv")
    assert vicinal.Table(tmp_path / "out.csv").read().to_dicts() == frame.to_dicts()


def as_days(texts, **conventions):
    days, _ = read_dates(pl.Series(texts), Conventions(**conventions))
    return [str(datetime.date(1970, 1, 1) + datetime.timedelta(day)) for day in days]


@pytest.mark.parametrize("years", [range(1930, 1996, 5), [1998, 2003, 2024], [2024, 2031], [1950, 1960]])
def test_two_digit_years_stay_together(years):
    assert as_days([f"03/17/{year % 100:02}" for year in years]) == [f"{year}-03-17" for year in years]


def test_earliest_year_can_be_given():
    assert as_days(["17.03.21", "17.03.20"], earliest_year=1921) == ["1921-03-17", "2020-03-17"]


def test_months():
    assert as_days(["Feb-01", "February 2001", "2001-02", "2/2001"]) == ["2001-02-01"] * 4
    assert kinds({"day": [f"Jan-{day:02}" for day in range(1, 31)]})["day"] != "date"


def test_times_and_durations():
    texts = ["25:30:00", "1 day, 1:30:00", "0:45", "12:15 AM", "1:30 pm", "7:75"]
    assert read_times(pl.Series(texts), Conventions()).to_list() == [25.5, 25.5, 0.75, 0.25, 13.5, None]


def test_letters_that_only_resemble_flags_stay_apart():
    assert trained({"cap": list("fnt") * 4, "kind": list("ab") * 6}).features[0].categories == ["f", "n", "t"]


@pytest.mark.parametrize(
    ("name", "counter", "is_sorted", "kind"),
    [
        ("age", np.arange(80), True, "number"),
        ("Year", np.arange(1940, 2020), True, "number"),
        ("wiek", np.tile(np.arange(40), 2), False, "number"),
        ("stężenie", np.arange(20, 100), False, "number"),
        ("line", np.arange(80) + 1, False, "row number"),
        ("ticket", np.arange(80) + 1001, True, "row number"),
        ("place", np.tile(np.arange(40), 2) + 1, True, "row number"),
    ],
)
def test_whole_numbers_in_order(random, name, counter, is_sorted, kind):
    y = np.sort(random.normal(size=80)) if is_sorted else np.sin(counter / 9) + random.normal(0, 0.05, 80)
    assert trained({name: counter, "x": random.normal(size=80), "kind": y}).columns[0].kind == kind


def test_lazy_frames_and_series():
    assert vicinal.Table(pl.LazyFrame({"a": [1, 2]})).read()["a"].to_list() == [1, 2]
    for series in pl.Series([1, 2]), pd.Series([1, 2]):
        with pytest.raises(ValueError, match="one row or one column"):
            vicinal.Table(series)
