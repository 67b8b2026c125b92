import numpy as np
import pytest

from reach.errors import InputError
from synth.files.observations import observed
from synth.files.tables import read_table, read_trace

SAME = {
    "plain": "time,x\n0,1200.5\n1.5,-0.25\n",
    "windows": "\ufefftime,x\r\n0,1200.5\r\n1.5,-0.25",
    "decimal commas": "time;x\n0;1200,5\n1,5;-0,25\n",
    "grouped": "time;x\n0;1.200,5\n1,5;−0,25\n",
    "quoted": '"time","x"\n"0","1,200.5"\n"1.5","-0.25"\n',
    "tabs and units": "time (s)\tx [mV]\n0\t1200.5\n1.5\t-2.5e-1\n",
    "dash": "time,x\n0,1200.5\n1.5,–25e–2\n",
    "row of units": "time,x\ns,1/mV\n0,1200.5\n1.5,-0.25\n",
    "aligned": "# time    x\n  0   1200.5\n 1.5  -0.25\n",
    "title": "Run 7, May 2\nGain,5\n\ntime,x\n0,1200.5\n1.5,-0.25\n",
    "empty rows and columns": ";;;\n;time;x;\n;0;1200,5;\n;;;\n\n;1,5;-0,25;\n",
    "notes": "time,note,x\n0,start,1200.5\n# paused\n1.5,,-0.25\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "trace.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_the_same_table_however_it_was_saved(saved, text):
    assert {k: list(v) for k, v in read_table(saved(text)).items()} == {
        "time": [0, 1.5],
        "x": [1200.5, -0.25],
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,x\n0,1\n\n1,\n", "row 4: 'x' has no value"),
        ("time,x\n0,1\n1,nan\n", "row 3: 'x' has no value"),
        ("time,x\n0,1\n1\n", "row 3: 'x' has no value"),
        ("time,x\n#DIV/0!,1\n1,2\n", "row 2: 'time' is '#DIV/0!'"),
        ("time,x\n0,1_0\n1,2\n", "row 2: 'x' is '1_0'"),
        ("Title\ntime,x\n0,1\n\n2,1\n1,1\n", "row 6: 'time' goes backwards"),
        ("time,x\n0,1\n0,2\n", "row 3: 'time' repeats"),
        ("time,x\n0,1\n1,2,5\n", "row 3: there are more values"),
        ("time,x\n0,1,5\n1,2,5\n", "row 2: there are more values"),
        ("time;x\n0;1,234\n", "decimals or thousands"),
        ("time,x\n0 h,1 mM\n1,2\n", "row 2: 'time' is '0 h'"),
        ("time,x\n0:00,1\n0:30,2\n", "row 2: 'time' is '0:00'"),
        ("time,x,x\n0,1,2\n", "two columns"),
        ("0,1\n1,2\n", "row of names"),
        ("", "row of names"),
        ("time,µ\n0,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_are_named_with_their_row(saved, text, words):
    with pytest.raises(InputError, match=words):
        read_table(saved(text))


def test_measurements_may_have_gaps_and_repeats(saved):
    table = read_table(saved("time,x,y\n1,,NA\n1,2,\n0,3,4\n"), allow_empty=True)
    np.testing.assert_array_equal(list(table.values()), [[1, 1, 0], [np.nan, 2, 3], [np.nan, np.nan, 4]])


@pytest.mark.parametrize("cell", ["5 mM", "5%", "<0.1"])
def test_a_measured_column_is_never_taken_for_notes(saved, cell):
    path = saved(f"time,x,Y,note\n0,1,{cell},fine\n")
    assert list(observed(path, path.parent, ["x"], 1)) == ["time", "x"]
    with pytest.raises(InputError, match=f"row 2: 'Y' is '{cell}'"):
        observed(path, path.parent, ["x", "y"], 1)


def test_a_trace_needs_only_the_columns_that_are_used(saved):
    path = saved("Time,X,y\n0,1,\n1,2,7\n")
    times, signals = read_trace(path, ["x", "t"])
    assert (list(times), list(signals["X"])) == ([0, 1], [1, 2])
    with pytest.raises(InputError, match=r"no column 'z'.*Time, X, y"):
        read_trace(path, ["z"])
