"""Find the patterns that two fields on one grid share in time, with each point weighted by area.

Pass a file that xarray opens, with the anomalies "sst" and "pressure" on the dimensions time, lat
and lon. With no file, generated fields stand in for it.
"""

import sys

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from distmv.metrics import loadings
from distmv.nonparametric import KCCA


def generated() -> xr.Dataset:
    """A slow oscillation that both fields follow, under weather of their own."""
    rng = np.random.default_rng(0)
    months = xr.date_range("1980", periods=480, freq="MS")
    grid = xr.Dataset(coords={"time": months, "lat": range(-75, 76, 15), "lon": range(0, 360, 15)})
    oscillation = xr.DataArray(lfilter([0.6], [1, -0.8], rng.normal(size=480)), [grid.time])
    for name, wave in (("sst", np.cos), ("pressure", np.sin)):
        signal = oscillation * np.exp(-((grid.lat / 30) ** 2)) * wave(np.deg2rad(grid.lon))
        grid[name] = signal + rng.normal(size=signal.shape)
    return grid.assign(sst=grid.sst.where((grid.lon < 60) | (grid.lon > 120)))  # land is NaN


data = xr.open_dataset(sys.argv[1]) if len(sys.argv) > 1 else generated()
# A point's variance is to count as its area does. Standardised columns would undo that.
weight = np.sqrt(np.cos(np.deg2rad(data.lat)).clip(0))
fields = data[["sst", "pressure"]] * weight
split = fields.sizes["time"] * 3 // 4
past, future = fields.isel(time=slice(split)), fields.isel(time=slice(split, None))

model = KCCA(scale=False).fit(past)
print(f"Correlation in the held-out years: {model.score(future):.2f}")

pattern = abs(loadings(past, model.transform(past))["sst"].sel(component=0))
peak = pattern[pattern.argmax(...)]
print(f"The pattern peaks at {peak:.2f}, at latitude {peak.lat:.0f} and longitude {peak.lon:.0f}")

estimate = model.predict({"sst": future.sst})["pressure"] / weight
print("Pressure as estimated from the sea has the sizes", dict(estimate.sizes))
