"""Scores on later rows. They read $TABLES/hotel.csv.gz and $TABLES/../more/ridership.csv.gz."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, main, row, spread, timed
from lightgbm import LGBMRegressor
from skforecast.model_selection import TimeSeriesFold, backtesting_forecaster
from skforecast.recursive import ForecasterEquivalentDate, ForecasterRecursive
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from deepbelief import DBNRegressor
from deepbelief.estimators.splitting import ForwardFolds

HORIZON, YEAR = 14, 365
# The second set and ForwardFolds were chosen on the three years before the last.
LAGS = {"four weeks": list(range(1, 29)), "and a year ago": [*range(1, 29), 363, 364, 365, 366, 371]}
ESTIMATORS = {
    "LightGBM": lambda seed: LGBMRegressor(verbose=-1, n_jobs=1, random_state=seed),
    "LightGBM, L1 loss": lambda seed: LGBMRegressor(objective="l1", verbose=-1, n_jobs=1, random_state=seed),
    "DBNRegressor": lambda seed: DBNRegressor(random_state=seed),
    "DBNRegressor, ForwardFolds": lambda seed: DBNRegressor(cv=ForwardFolds(), random_state=seed),
}


def ridership_table():
    return pd.read_csv(Path(os.environ["TABLES"]).parent / "more" / "ridership.csv.gz", parse_dates=["date"])


def riders():
    return ridership_table().set_index("date").asfreq("D")["target"]


def backtest(forecaster, y, **options):
    """Fit once on all but the last year, and forecast that year 14 days at a time."""
    folds = TimeSeriesFold(HORIZON, len(y) - YEAR, verbose=False)
    errors, forecasts = backtesting_forecaster(
        forecaster, y, folds, "mean_absolute_error", n_jobs=1, show_progress=False, **options
    )
    return errors.iloc[0, 0], forecasts


def compare_on(y, seeds):
    row("forecaster", "lags", "MAE", "seconds")
    row("seasonal naive", "7", *timed(lambda: backtest(ForecasterEquivalentDate(pd.DateOffset(days=7)), y)[0]))
    for lag_name, lags in LAGS.items():
        for name, build in ESTIMATORS.items():
            runs = [timed(partial(backtest, ForecasterRecursive(build(seed), lags=lags), y)) for seed in seeds]
            row(name, lag_name, spread([error for (error, _), _ in runs]), np.mean([seconds for _, seconds in runs]))


def ridership():
    compare_on(riders(), SEEDS)


def earlier_years():
    for years_back in (3, 2, 1):
        y = riders()[: -years_back * YEAR]
        print(f"\nThe year to {y.index[-1]:%Y-%m-%d}")
        compare_on(y, SEEDS[:1])


def intervals():
    """Conformal bounds from the errors of a backtest over the year before."""
    y = riders()
    forecaster = ForecasterRecursive(DBNRegressor(cv=ForwardFolds(), random_state=0), lags=LAGS["and a year ago"])
    earlier = backtest(forecaster, y[:-YEAR])[1]["pred"]
    forecaster.fit(y[:-YEAR])
    forecaster.set_out_sample_residuals(y[earlier.index], earlier)
    options = {"interval": [0.05, 0.95], "interval_method": "conformal", "use_in_sample_residuals": False}
    low, high = (backtest(forecaster, y, **options)[1][["lower_bound", "upper_bound"]].to_numpy()).T
    row("asked for", "held", "mean width")
    row(0.9, y[-YEAR:].between(low, high).mean(), np.mean(high - low))


def folds():
    """The committee's kind of folds, tested on the latest fifth of a table's first rows. No lags are used."""
    days = ridership_table()[:-YEAR]
    bookings = pd.read_csv(Path(os.environ["TABLES"]) / "hotel.csv.gz")[::4]
    row("rows", "folds", "RMSE", "held by the 90% interval")
    for name, table in (
        ("ridership", days),
        ("ridership", days[:3500]),
        ("ridership", days[:2000]),
        ("hotel", bookings),
        ("hotel", bookings[:2700]),
    ):
        X, y, n_train = table.drop(columns="target"), table["target"], int(0.8 * len(table))
        for kind, cv in {
            "random": "auto",
            "TimeSeriesSplit": TimeSeriesSplit(),
            "ForwardFolds": ForwardFolds(),
        }.items():
            model = DBNRegressor(cv=cv, random_state=0).fit(X[:n_train], y[:n_train])
            error = root_mean_squared_error(y[n_train:], model.predict(X[n_train:]))
            row(
                f"{name}, {len(table):,}",
                kind,
                error,
                y[n_train:].between(*model.predict_interval(X[n_train:]).T).mean(),
            )


if __name__ == "__main__":
    main(ridership, earlier_years, intervals, folds)
