import datetime as dt

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from deepbelief import RBM, DBNClassifier, DBNRegressor
from deepbelief.columns.detection import Detector
from deepbelief.columns.table import learn_table

DAYS = pd.Series(pd.date_range("2020-01-01", periods=400))
HOURS = pd.Series(pd.date_range("2021-03-01", periods=400, freq="5h"))
MONTHS = pd.Series(pd.period_range("1960-01", periods=144, freq="M"))
FORMS = {
    "datetime64": (DAYS, "trend, weekday, season"),
    "date objects": (DAYS.dt.date, "trend, weekday, season"),
    "day first": (DAYS.dt.strftime("%d/%m/%Y"), "trend, weekday, season"),
    "month first": (DAYS.dt.strftime("%m-%d-%y"), "trend, weekday, season"),
    "month names": (DAYS.dt.strftime("%b %d, %Y"), "trend, weekday, season"),
    "serial numbers": (pd.Series(np.arange(43831.0, 44231)), "trend, weekday, season"),
    "YYYYMMDD": (DAYS.dt.strftime("%Y%m%d").astype(float), "trend, weekday, season"),
    "a week": (DAYS[:7], "trend"),
    "hours": (HOURS.astype(str), "trend, hour, weekday"),
    "a time zone": (HOURS.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"), "trend, hour, weekday"),
    "times of day": (HOURS.dt.strftime("%H:%M:%S"), "trend, hour"),
    "periods": (MONTHS, "trend, season"),
    "1960-01": (MONTHS.astype(str), "trend, season"),
    "quarters": (pd.Series(pd.period_range("1960Q1", periods=80, freq="Q")).astype(str), "trend, season"),
    "open ends": (DAYS.astype(str).mask(DAYS.index % 3 == 0, "9999-12-31"), "trend, weekday, season"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("brief_training")
def test_dates_give_their_cycles_and_come_back_as_they_were(form):
    cells, cycles = FORMS[form]
    table = pd.DataFrame({"date": cells, "x": np.sin(np.arange(len(cells)))})
    model = RBM(8, n_iter=2, random_state=0).fit(table)
    column, values = model.columns_[0], model.parsed_inputs(table)
    assert f"({cycles})" in column.describe()
    plain = model.encoding_.plain
    decoded = column.nearest(plain.decode(plain.encode(values))[:, 0])
    assert list(column.cells(decoded, cells)) == list(cells)

    gappy = table.assign(date=cells.mask(cells.index == 4))
    filled = model.impute(gappy)
    assert (filled["date"].dtype, type(filled["date"][4])) == (gappy["date"].dtype, type(cells[5]))
    assert values[:, 0].min() - 7 <= model.parsed_inputs(filled)[4, 0] <= values[:, 0].max() + 7
    assert np.isfinite(model.parsed_inputs(model.sample(20))).all()


@pytest.mark.parametrize(
    "cell",
    [
        "2021-10-02 14:30",
        "2021/10/2T14:30:00.000",
        "02/10/2021 2:30 PM",
        "2.10.2021 14:30",
        "Saturday, 2nd October 2021 14:30",
        "Oct 2, 2021, 02:30 p.m.",
        "2021-10-02T12:30:00Z",
        "2021-10-02 08:30-0400",
        "2021年10月2日 14:30",
        44471 + 14.5 / 24,
        dt.datetime(2021, 10, 2, 14, 30),
        pd.Timestamp("2021-10-02 21:30", tz="Asia/Tokyo"),
    ],
)
def test_one_moment_in_many_spellings(cell):
    columns = learn_table(pd.DataFrame({"a": ["25/12/2020 08:00+02:00"]}), None, Detector()).columns
    assert columns.parse(pd.DataFrame({"a": [cell]}))[0, 0] == pytest.approx(18902 + 14.5 / 24, abs=1e-9)


def test_weekdays_and_seasons_carry_into_the_next_year():
    days = pd.date_range("2015-01-01", "2019-12-31")
    y = (
        5.0 * (days.day_of_week < 5)
        + 3 * np.sin(days.day_of_year / 58.1)
        + np.random.default_rng(0).normal(size=len(days))
    )
    table, y = pd.DataFrame({"day": days.strftime("%d.%m.%Y")}), np.asarray(y)
    model = DBNRegressor(preset="fast", random_state=0).fit(table[:-365], y[:-365])
    assert r2_score(y[-365:], model.predict(table[-365:])) > 0.85


def test_an_open_end_is_a_sign_of_its_own_and_leaves_the_trend_its_scale():
    cells = FORMS["open ends"][0]
    y = np.where(cells == "9999-12-31", "open", np.where(cells < "2020-07-01", "early", "late"))
    table = pd.DataFrame({"until": cells})
    assert DBNClassifier(preset="fast", random_state=0).fit(table[::2], y[::2]).score(table[1::2], y[1::2]) > 0.95
