import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.reading import read

EDGES = [(10, 30, 0.5), (30, 20, 2.0), (20, 10, 1.25), (30, 70, -4.0), (10, 30, 3.0)]
NUMBERED = [(0, 2, 0.5), (2, 1, 2.0), (1, 0, 1.25), (2, 3, -4.0), (0, 2, 3.0)]


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "edges.txt"

    def of(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        graph = read(path, Options(**options))
        values = [1] * len(graph.rows) if graph.values is None else graph.values.tolist()
        return list(zip(graph.rows.tolist(), graph.cols.tolist(), values, strict=True))

    return of


@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|", " \t"]),
    header=st.sampled_from(
        [None, ["source", "target", "weight"], ["FROM", "TO", "W"], ["Von", "Nach", "Gewicht"]]
    ),
    title=st.sampled_from([[], ["Roads"], ["Exported on 3 May 2024 by someone, by hand", ""]]),
    comment=st.sampled_from(["", "# a, b; c", "% 1 2", "// x"]),
    ids=st.sampled_from(["{}", "{}.0", '"{}"', "{:.18e}", "{:04}"]),
    flags=st.sets(st.sampled_from(["index", "comma", "blank", "trailing", "gzip", "weightless"])),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
)
def test_every_spelling_gives_the_clean_result(
    entries, separator, header, title, comment, ids, flags, newline, encoding
):
    def weight(value):
        text = str(value).replace(".", "," if "comma" in flags else ".")
        return f'"{text}"' if "," in text and "," in separator else text

    rows = [header] * bool(header) + [
        [ids.format(a), ids.format(b), weight(w)] for a, b, w in EDGES
    ]
    rows = [row[:2] if "weightless" in flags else row for row in rows]
    if "index" in flags and header:
        rows = [['""' if at < 0 else str(at), *row] for at, row in enumerate(rows, -1)]
    lines = [separator.join(row) + separator * ("trailing" in flags) for row in rows]
    lines[3:3] = [comment, *["", separator * 2] * ("blank" in flags)]
    data = newline.join([comment, *title, *lines, ""]).encode(encoding)
    expected = [(a, b, 1 if "weightless" in flags else w) for a, b, w in NUMBERED]
    assert entries(gzip.compress(data) if "gzip" in flags else data) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Zo\u00eb b\nb Zoe\u0308\n", [(0, 1, 1), (1, 0, 1)]),
        ("from,to,remark\na,b,checked\nb,a,new\n", [(0, 1, 1), (1, 0, 1)]),
        ("a b\nb c\n", [(0, 1, 1), (1, 2, 1)]),
        ('from,to\n"Doe, J",NA\nNA,null\n', [(0, 1, 1), (1, 2, 1)]),
        ('"New York" Oslo 1,5\nOslo Rome 2\n', [(0, 1, 1.5), (1, 2, 2)]),
        ("New York,Los Angeles\nLos Angeles,Rome\n", [(0, 1, 1), (1, 2, 1)]),
        ("Zürich;Köln\nKöln;Zärich\n".encode("cp1252"), [(0, 1, 1), (1, 2, 1)]),
        ("one,two,cost\na,b,2\nc,d,3\n", [(0, 2, 2), (1, 3, 3)]),
        ("weight,Target,Source\n3,1,2\n4,2,2\n", [(1, 0, 3), (1, 1, 4)]),
        ("src,dst,timestamp\n5,2,99\n2,5,98\n", [(1, 0, 1), (0, 1, 1)]),
        ("# target source\n1 2\n", [(1, 0, 1)]),
        (",0,1\n0,5,6\n1,6,5\n", [(0, 1, 1), (1, 0, 1)]),
        ('"from" "to"\n"1" 5 6\n"2" 6 5\n', [(0, 1, 1), (1, 0, 1)]),
        ("1 2 {'weight': 2.5}\n2 1 {'weight': 1}\n", [(0, 1, 2.5), (1, 0, 1)]),
        ("1 2 {}\n2 1 {}\n", [(0, 1, 1), (1, 0, 1)]),
        ("1 2 # first\n2 1 # second\n", [(0, 1, 1), (1, 0, 1)]),
        ("sep=;\n1;2\n2;1", [(0, 1, 1), (1, 0, 1)]),
        ("-5 9007199254740993\n9007199254740992 -5\n", [(0, 2, 1), (1, 0, 1)]),
        ("99999999999999999999998 99999999999999999999999\n", [(0, 1, 1)]),
    ],
)
def test_what_people_write(entries, content, expected):
    assert entries(content) == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (
            "0,5,6\n1,6,5\n",
            "may be an index.*--columns",
            {"columns": "2,3"},
            [(0, 1, 1), (1, 0, 1)],
        ),
        ("ann,bob\ncy,di\n", "line 1.*--no-header", {"header": True}, [(0, 1, 1)]),
        ("1;2;1,250\n", "line 1.*--decimal", {"decimal": "."}, [(0, 1, 1250)]),
        ("1;2;1.000,5\n", "--decimal", {"decimal": ","}, [(0, 1, 1000.5)]),
        ("7,2,0,5\n2,7,1,5\n", "4 columns.*--columns", {"columns": "1,2"}, [(1, 0, 1), (0, 1, 1)]),
        ("7 2 1700000000\n", "times", {"columns": "1,2"}, [(1, 0, 1)]),
        (
            "1 2\n\n# c\n2 1\nTotal 2\n",
            "line 5.*'Total'.*--names",
            {"names": True},
            [(0, 1, 1), (1, 0, 1), (2, 1, 1)],
        ),
        ("7 07\n", "leading zeros.*--names", {"names": True}, [(0, 1, 1)]),
        ("1.5 2\n", "no whole number.*--names", {"names": True}, [(0, 1, 1)]),
        (
            "a b\n#c a\nb a\n",
            "line 2.*--comments",
            {"comments": "none"},
            [(0, 2, 1), (1, 0, 1), (2, 0, 1)],
        ),
        (
            "3 3\n0 1\n1 2\n2 0\n",
            "nodes and edges.*--header",
            {"header": True},
            [(0, 1, 1), (1, 2, 1), (2, 0, 1)],
        ),
        ("9 2 1\n2 9 nan\n", "line 2.*--unweighted", {"unweighted": True}, [(1, 0, 1), (0, 1, 1)]),
        ("1:2\n", "one field.*--delimiter", {"delimiter": ":"}, [(0, 1, 1)]),
        ("2 2 2\n1 2\n2 1\n", "line 1.*--skip-lines 1", {"skip_lines": 1}, [(0, 1, 1), (1, 0, 1)]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    entries, content, message, options, expected
):
    with pytest.raises(UserError, match=message):
        entries(content)
    assert entries(content, **options) == expected


def test_ids_are_kept_and_edges_mirrored_only_when_asked(entries):
    assert entries("5 2\n2 5\n5 9\n9 9\n", keep_ids=True, undirected=True) == [
        (5, 2, 1), (2, 5, 1), (5, 9, 1), (9, 9, 1), (9, 5, 1),
    ]  # fmt: skip


@given(st.text('01259.,;-e \t\n"#ab|', max_size=60) | st.binary(max_size=40))
def test_anything_else_is_read_or_refused_without_a_traceback(entries, content):
    try:
        assert entries(content)
    except UserError as error:
        assert "edges.txt: " in str(error)  # noqa: PT017
