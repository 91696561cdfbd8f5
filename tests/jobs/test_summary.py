import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.jobs.summary import escape_csv_formula, parse_summary


@given(st.text("=+-@;,\t\r\n \"'a"))
def test_escape_csv_formula_leaves_no_formula_for_any_delimiter(name):
    table = io.StringIO(newline="")
    csv.writer(table).writerow([escape_csv_formula(name), "done", escape_csv_formula(name)])
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(table.getvalue(), newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)


def test_escape_csv_formula_keeps_plain_names_and_escapes_undecodable_ones():
    assert [escape_csv_formula(name) for name in ("a-b/図 +1.mp4", "=1.mp4", "\udcff")] == [
        "a-b/図 +1.mp4",
        "'=1.mp4",
        "\\udcff",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "input,status,results\r\na b.mp4,done,a b\r\n",
        "Camera 1;;\n;;\nInput;Status;Results\na b.mp4;Done;a b\n;;\n",
        "input, status, results\na b.mp4, done, a b\nTotal\n",
        'results\tinput\tstatus\t\n"a b"\t"a b.mp4"\tdone\t\n',
    ],
)
def test_parse_summary_reads_what_spreadsheet_programs_save(text):
    assert parse_summary(text) == [{"input": "a b.mp4", "status": "done", "results": "a b"}]
