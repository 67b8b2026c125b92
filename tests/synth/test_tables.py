from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pytest

import synth
from reach.errors import InputError
from synth.formats.observations import observed
from synth.formats.tables import read_table, read_trace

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
    "Tellurium": "time,[x]\n0,1200.5\n1.5,-0.25\n",
    "Tellurium, aligned": "time  [x]\n0 1200.5\n1.5\t-0.25\n",
    "aligned with units": "time (s)  x [mV]\n0 1200.5\n1.5 -0.25\n",
    "COPASI": "# Time\tValues[x]\t\n0\t1200.5\t\n1.5\t-0.25\t\n",
    "slash": "Time/s,x(mV)\n0,1200.5\n1.5,-0.25\n",
    "letter": "t(s),X\n0,1200.5\n1.5,-0.25\n",
    "capitals": "T,X\n0,1200.5\n1.5,-0.25\n",
    "PowerShell": "time\tx (µM)\r\n0\t1200.5\r\n1.5\t−0.25\r\n".encode("utf-16"),
    "Windows-1252": "time;x (°C)\n0;1\xa0200,5\n1,5;–0,25\n".encode("cp1252"),
    "dates": "timestamp,x\n2027-02-28T23:59:59Z,1200.5\n2027-03-01T01:00:00.5+01:00,-0.25\n",
    "date beside time": "Date;Time;x\n28.02.2027;23:59:59;1200,5\n01.03.2027;00:00:00,5;-0,25\n",
    "American dates": "time,x\n1/31/2027 11:59:59 PM,1200.5\n2/1/2027 12:00:00.5 AM,-0.25\n",
    "named months": "time,x\n31 Jan 2027 23:59:59,1200.5\n1 Feb 2027 0:00:00.5,-0.25\n",
    "clock": "time,x\n0:00:00,1200.5\n0:00:01.5,-0.25\n",
    "long note": 'time,x,"a\nnote"\n0,1200.5,"two\nlines, here"\n1.5,-0.25,5" pipe\n',
    "labels": "well,time,x\n#a,0,1200.5\n# left out,1,7\n#b,1.5,-0.25\n",
    "dated details": "Date,Operator\n2027-03-01,Ada\n\ntime,x\n0,1200.5\n1.5,-0.25\n",
    "seconds below time": "time,x\nseconds,mV\n0,1200.5\n1.5,-0.25\n",
    "comment below the header": "time x\n# time is in s\n0 1200.5\n1.5 -0.25\n",
    "code fence": "```csv\ntime,x\n0,1200.5\n1.5,-0.25\n```\n",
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
    path = saved(text)
    times, signals = read_trace(path, ["x"])
    for table in {"time": times} | signals, observed(path, path.parent, ["x"], 2):
        assert {key: list(column) for key, column in table.items()} == {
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
        ('time,x,note\n0,1,a\n1,1,"open\n2,9,b\n', "row 3: a quote"),
        ('time,x,note\n0,1,"open\n1,9,b\n2,1,5"\n3,1,c\n', "row 2: a quote"),
        ('time,x,"note\n0,9,a"\n1,1,b\n', "row 1: a quote"),
        ('time,x,note\n0,1,"open\n' + "1,9,b\n" * 30000, "quote"),
        ("time y x\n0 1 2\n1   4\n", "row 3: there are 2 values for 3 columns"),
        ("time y x\n0   2\n1   4\n", "row 2: there are 2 values for 3 columns"),
        ("time,x,\n0,1,5\n1,2,5\n", "row 2: there are more values"),
        ("time;x\n0;950\n1;1.200\n", "row 3: 'x' is '1.200'.*1200 or 1.2000"),
        ("time,x\n0,950\n1,1.200\n", "'1.200'"),
        ("time\tx\n0\t950\n1\t1.234\n", "'1.234'"),
        ("time;x\n0;1.100\n1;1.200\n", "'1.100'"),
        ("time;x\n999;1\n1.000;1\n", "'time' is '1.000'"),
        ("time;x\n" + "0;1\n" * 2000 + "1;1.000\n", "row 2002"),
        ("time;x;y\n0,5;0.5;1.200\n", "'1.200'"),
        ("time,x\n01/02/2027,1\n02/02/2027,1\n", "row 3: .* day may be its month"),
        ("time,x\n2027-02-28,1\n2027-02-30,1\n", "row 3: .* no date"),
        ("time,x\n2027-02-01 10:00Z,1\n2027-02-01 11:00,1\n", "row 3: .* time zone"),
        ("time,x\n23:59:59,1\n00:00:01,1\n", "row 3: 'time' goes backwards, from 23:59:59"),
        ("time,x\n0,1\n1,2,5\n", "row 3: there are more values"),
        ("time,x\n0,1,5\n1,2,5\n", "row 2: there are more values"),
        ("time;x\n0;1,234\n", "decimals or thousands"),
        ("time,x\n0 h,1 mM\n1,2\n", "row 2: 'time' is '0 h'"),
        ("time,x\n0:00,1\n0:30,2\n", "row 2: 'time' is '0:00'"),
        ("time,x\n0 h,>9\n1,2\n", "row 2: 'time' is '0 h'"),
        ("time,x,x\n0,1,2\n", "two columns"),
        ("0,1\n1,2\n", "row of names"),
        ("", "row of names"),
        (b"\xd0\xcf\x11\xe0\xa1", "workbook"),
    ],
    ids=lambda value: repr(value)[:40],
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
    assert (list(times), list(signals["x"])) == ([0, 1], [1, 2])
    with pytest.raises(InputError, match=r"no column 'z'.*Time, X, y"):
        read_trace(path, ["z"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("time,x\n0,1\n1,1.125\n", [1, 1.125]),
        ("time\tx\n0\t1.100\n1\t1.200\n", [1.1, 1.2]),
        ("time;x\n0;950\n0,5;1.200\n", [950, 1200]),
        ("time;x\n0;950\n0.5;1.200\n", [950, 1.2]),
        ("time;x\n0;1.200.000\n1;1.200\n", [1200000, 1200]),
    ],
)
def test_a_point_means_what_the_table_shows(saved, text, values):
    assert list(read_table(saved(text))["x"]) == values


def test_a_temperature_is_never_the_clock(saved):
    for header in "time_s,T", "t,T", "seconds,T (K)":
        path = saved(f"{header}\n0,20\n10,21\n")
        assert synth.monitor("eventually[0,5] (T + t >= 30)", path).robustness == pytest.approx((-4.5, -4.5))
        assert list(observed(path, path.parent, ["T"], 10)["T"]) == [20, 21]
    for header, wanted in ("T,x", "T"), ("x,T", "x"), ("t (°C),x", "x"), ("t,x", "T"):
        with pytest.raises(InputError, match="has no column"):
            read_trace(saved(f"{header}\n0,20\n10,21\n"), [wanted])


def test_each_name_gets_its_own_column(saved):
    path = saved("time,x[1],x[2],S,[S],v,V (l),A/B\n0,1,2,3,4,5,6,7\n")
    wanted = {"x_1": 1, "x2": 2, "S": 3, "v": 5, "V": 6}
    assert {key: column[0] for key, column in read_trace(path, wanted)[1].items()} == wanted
    for keys, words in (["x"], "two columns may be 'x'"), (["A"], "no column"), (["S", "s"], "no column 's'"):
        with pytest.raises(InputError, match=words):
            read_trace(path, keys)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_long_file_keeps_its_encoding(saved, encoding, shift):
    text = f"time,α{' ' * shift},note\n" + f"0,−1,{'−' * 100}\n" * 500
    assert list(read_trace(saved(text.encode(encoding)), ["α"])[1]["α"]) == [-1] * 500


@pytest.mark.parametrize(
    ("heading", "first"),
    [("Date", 46447), ("timestamp", 46447.25), ("date", 20270301), ("time", 46447.6041666667)],
)
def test_a_date_that_has_become_a_number_is_refused(saved, heading, first):
    with pytest.raises(InputError, match=r"row 2.*may be a date or a count of seconds"):
        read_trace(saved(f"{heading},x\n{first},0\n{first + 1},1\n".encode()), ["x"])


@pytest.mark.parametrize("days", [("Datum", "01.03.2027", "02.03.2027"), ("day", 1, 2)])
def test_clock_times_do_not_lose_their_days(saved, days):
    text = "{};time;x\n{};08:30:00;1\n{};09:30:00;2\n"
    with pytest.raises(InputError, match="may give the day"):
        read_trace(saved(text.format(*days).encode()), ["x"])
    assert list(read_trace(saved(text.format(*days[:2], days[1]).encode()), ["x"])[0]) == [30600, 34200]


def test_two_clocks_that_fit_equally_are_refused(saved):
    with pytest.raises(InputError, match="may be the clock"):
        read_trace(saved(b"Time (h),Time (s),x\n0,0,1\n1,3600,2\n"), ["x"])
    assert list(read_trace(saved(b"Time (h),time,x\n0,0,1\n1,3600,2\n"), ["x"])[0]) == [0, 3600]


@pytest.mark.parametrize(
    "times",
    [
        (0, 90),
        (datetime(2027, 2, 28, 23, 59), datetime(2027, 3, 1, 0, 0, 30)),
        (time(0, 0), time(0, 1, 30)),
        (timedelta(0), timedelta(seconds=90)),
    ],
)
def test_a_workbook_is_read_from_the_sheet_with_a_clock(tmp_path, times):
    book, path = openpyxl.Workbook(), tmp_path / "run.xlsx"
    book.active.append(["Notes"])
    sheet = book.create_sheet("data")
    for row in ["Run 7"], [], ["Time", "x", "note"], [times[0], 950, 'a "b'], [times[1], 1.234]:
        sheet.append(row)
    book.save(path)
    assert {key: list(v) for key, v in read_table(path).items()} == {"time": [0, 90], "x": [950, 1.234]}
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="both 'data' and 'data Copy'"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


@pytest.mark.parametrize(
    "header",
    [
        "seconds,T_h",
        "timestamp,T (min)",
        "Time/s,T_s",
        "time_s,t_min",
        "time_min,timestamp",
        "T (s),y",
        "t_s,y",
    ],
)
def test_the_clock_is_the_column_that_the_manual_ranks_first(saved, header):
    path = saved(f"{header},x\n0,20,0\n2,30,5\n6,40,5\n")
    assert synth.monitor("always[0,5] (x <= 1)", path).robustness == pytest.approx((-4, -4))


def test_a_letter_that_may_be_a_temperature_is_not_taken_for_the_clock(saved):
    for header, wanted in ("step,T_s,x", "x"), ("T_s,y,x", "T_s"):
        with pytest.raises(InputError, match="has no column 'time'"):
            read_trace(saved(f"{header}\n0,20,0\n2,30,5\n"), [wanted])
    for header in "Time/s,t", "seconds,t_min":
        with pytest.raises(InputError, match="may be the clock"):
            read_trace(path := saved(f"{header},x\n0,20,0\n2,30,5\n"), ["x"])
    assert list(read_trace(path, ["t_min"])[0]) == [0, 2]


@pytest.mark.parametrize("header", ["time (to go),t", "timestamp,time (left)", "timestamp,t", "seconds,t"])
def test_a_heading_that_may_be_another_quantity_outranks_no_clock(saved, header):
    with pytest.raises(InputError, match="may be the clock"):
        read_trace(saved(f"{header},x\n0,20,0\n2,30,5\n"), ["x"])


@pytest.mark.parametrize("header", ["Time (a.u.),y", "t (s),timestamp", "time,time (to go)"])
def test_a_remark_or_a_unit_leaves_the_only_clock(saved, header):
    assert list(read_trace(saved(f"{header},x\n0,20,0\n2,30,5\n"), ["x"])[0]) == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "date,h,x\n2027-01-01,8,1\n2027-01-01,20,9\n2027-01-02,8,1\n",
        "date,hour,x\n2027-01-01,23,1\n2027-01-02,1,9\n",
        "date,taken at,x\n2027-01-01,23:00,1\n2027-01-02,01:00,9\n",
    ],
)
def test_dates_do_not_lose_their_hours(saved, text):
    with pytest.raises(InputError, match="date and time in one column"):
        read_trace(saved(text), ["x"])


@pytest.mark.parametrize("error", ["#N/D", "#¡VALOR!", "#ЗНАЧ!"])
def test_a_spreadsheets_error_in_any_language_is_no_comment(saved, error):
    with pytest.raises(InputError, match="row 3"):
        read_trace(saved(f"time,x\n0,0\n{error},9\n2,0\n"), ["x"])
    assert list(read_trace(saved("time,x\n0,0\n#1,9\n#TODO, later\n2,0\n"), ["x"])[0]) == [0, 2]


def test_tabs_that_line_a_header_up_do_not_shift_its_names(saved):
    with pytest.raises(InputError, match="exactly one tab"):
        read_trace(saved("time\t\tx\ty\n0.000000\t9\t0\n1.000000\t9\t0\n"), ["x"])
    assert list(read_trace(saved("\ttime\tx\tnote\n1\t0\t9\n2\t1\t9\n"), ["x"])[1]["x"]) == [9, 9]


def test_rows_of_formulas_without_values_are_not_dropped(tmp_path):
    book = openpyxl.Workbook()
    for row in ["time", "x"], [0, 1], ["", ""], [1, 2]:
        book.active.append(row)
    book.save(path := tmp_path / "trace.xlsx")
    assert list(read_trace(path, ["x"])[0]) == [0, 1]
    book.active.append(["=A4+1", "=2*B4"])
    book.save(path)
    with pytest.raises(InputError, match="row 5: its formulas have no values"):
        read_trace(path, ["x"])


def test_a_column_called_pi_is_not_taken_for_the_number(saved):
    with pytest.raises(InputError, match="Rename the signal"):
        synth.monitor("always (pi <= 5)", saved("time,pi\n0,9\n1,9\n"))
    assert synth.monitor("always (Pi <= 2*pi)", saved("time,Pi\n0,6\n1,6\n")).verdict == "satisfied"
    assert synth.monitor("always (x <= pi)", saved("time,x,PI\n0,3,0\n1,3,0\n")).verdict == "satisfied"


@pytest.mark.parametrize(
    ("clock", "times"),
    [
        ("time (h)", (8, 20)),
        ("Time/min", (480, 1200)),
        ("t_s", (5, 70)),
        ("time", (8, 9)),
        ("time", (830, 1415)),
    ],
)
@pytest.mark.parametrize(
    "days", [("date", "2027-01-01", "2027-01-02"), ("Day", 1, 2), ("date", "1 Jan", "2 Jan")]
)
def test_numbers_that_may_be_the_time_of_day_do_not_lose_their_days(saved, clock, times, days):
    path = saved(f"{days[0]},{clock},x\n{days[1]},{times[0]},0\n{days[2]},{times[1]},5\n")
    with pytest.raises(InputError, match=r"may be the (time of day|clock)"):
        read_trace(path, ["x"])


@pytest.mark.parametrize(
    ("clock", "times", "last"),
    [
        ("time (h)", [8, 44], 2),
        ("time (h)", [8, 20], 1),
        ("time (d)", [0, 2], 3),
        ("elapsed time (h)", [0, 9], 2),
        ("time", [0, 2], 3),
        ("time", [0, 48], 3),
    ],
)
def test_elapsed_time_is_read_beside_dates(saved, clock, times, last):
    path = saved(f"date,{clock},x\n2027-01-01,{times[0]},0\n2027-01-0{last},{times[1]},5\n")
    assert list(read_trace(path, ["x"])[0]) == times


def test_a_workbooks_dates_keep_their_days_and_hours(tmp_path):
    def times(header, *rows):
        book = openpyxl.Workbook()
        for row in [*header, "x"], *([*row, 0] for row in rows):
            book.active.append(row)
        book.save(tmp_path / "t.xlsx")
        return list(read_trace(tmp_path / "t.xlsx", ["x"])[0])

    first, second, early, late = date(2027, 1, 1), date(2027, 1, 2), time(8), time(20)
    assert times(["date", "time"], (first, early), (second, late)) == [0, 36 * 3600]
    assert times(["date", "paid"], (first, first), (second, second)) == [0, 24 * 3600]
    for header, rows in [
        (["date", "time (h)"], [(first, 8), (second, 20)]),
        (["Datum", "time"], [(first, early), (second, late)]),
        (["date", "taken at"], [(first, late), (second, early)]),
        (["date", "y"], [(first, 1), (first, 2)]),
    ]:
        with pytest.raises(InputError, match=r"time of day|may give the"):
            times(header, *rows)


@pytest.mark.parametrize(
    "text",
    [
        "time,logged,x\n08:00:00,2027-01-01 08:00:00,1\n20:00:00,2027-01-02 20:00:00,9\n",
        "time (h),logged,x\n8,2027-01-01 08:00:00,1\n20,2027-01-02 20:00:00,9\n",
        "time,day of year,x\n08:00:00,1,1\n20:00:00,2,9\n",
        "date,Hours,x\n2027-01-01,23,1\n2027-01-02,1,9\n",
    ],
)
def test_a_clock_loses_no_days_or_hours_that_another_column_has(saved, text):
    with pytest.raises(InputError, match=r"time of day|may give the"):
        read_trace(saved(text), ["x"])


@pytest.mark.parametrize(("clock", "end"), [("time", 7200), ("time", 2), ("time (h)", 2)])
def test_elapsed_time_is_read_beside_stamps_that_pass_midnight(saved, clock, end):
    path = saved(f"{clock},logged,x\n0,2027-01-01 23:00:00,1\n{end},2027-01-02 01:00:00,9\n")
    assert list(read_trace(path, ["x"])[0]) == [0, end]


def test_the_days_of_an_elapsed_time_do_not_count_twice(saved):
    rows = "2027-01-01,0:00:00,1\n2027-01-02,30:00:00,9\n"
    assert list(read_trace(saved("date,elapsed time,x\n" + rows), ["x"])[0]) == [0, 30 * 3600]
    with pytest.raises(InputError, match="no time of day"):
        read_trace(saved("date,time,x\n" + rows), ["x"])
