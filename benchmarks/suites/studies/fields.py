"""CCA of two gridded fields, weighted by area, beside xeofs."""

import warnings

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import Result, benchmark, compare, measure, run
from distmv.metrics import loadings
from distmv.nonparametric import KCCA

_MODES = 5


def _fields(n_times: int, n_latitudes: int) -> list:
    """Both follow the same waves, under noise. A quarter of the first is land."""
    import xarray as xr

    rng = np.random.default_rng(0)
    lat, lon = np.linspace(-80, 80, n_latitudes), np.linspace(0, 360, 2 * n_latitudes, False)
    series = rng.normal(size=(n_times, _MODES)) * np.geomspace(1, 0.2, _MODES)
    grid, fields = {"time": np.arange(n_times), "lat": lat, "lon": lon}, []
    for wave in (np.cos, np.sin):
        phases = np.arange(1, _MODES + 1)[:, None, None] * np.deg2rad(lon + lat[:, None])
        values = np.tensordot(series, wave(phases), 1)
        fields.append(xr.DataArray(values + rng.normal(size=values.shape), grid))
    return [fields[0].where(fields[0].lon >= 90), fields[1]]


def _ours(fields: list, with_patterns: bool) -> list | None:
    weighted = [field * np.sqrt(np.cos(np.deg2rad(field.lat))) for field in fields]
    scores = KCCA(_MODES, c=0).fit_transform(weighted)
    return loadings(weighted, scores) if with_patterns else None


def _xeofs(fields: list, with_patterns: bool) -> list | None:
    from xeofs.cross import CCA

    model = CCA(_MODES, use_coslat=True, use_pca=False, random_state=0).fit(*fields, "time")
    return model.homogeneous_patterns()[0] if with_patterns else None


def _timed(contender, shape: tuple[int, int], with_patterns: bool) -> Result:
    fields = _fields(*shape)
    with warnings.catch_warnings(action="ignore"):
        result = measure(
            lambda: contender(fields, with_patterns), lambda: contender(_fields(200, 4), True)
        )
    if not with_patterns:
        return result
    maps = [own.transpose("lat", "lon", ...).dropna("lon", how="all") for own in result.output]
    return result.scored(np.vstack([own.values.reshape(-1, _MODES) for own in maps]))


@benchmark
def gridded_fields(inputs: Inputs) -> None:
    """Five modes of unpenalised CCA: the fit with its scores, and then with its patterns too."""
    shape = inputs.size(10_000, 200), inputs.size(24, 4)
    for with_patterns in (False, True):
        label = f"{shape[0]} × {shape[1]} × {2 * shape[1]}" + ", patterns" * with_patterns
        ours = run(f"{label}: distmv", _timed, _ours, shape, with_patterns)
        peer = run(f"{label}: xeofs", _timed, _xeofs, shape, with_patterns)
        compare(ours, peer)
    if peer is not None:
        signs = np.sign((ours.output * peer.output).sum(axis=0))
        difference = abs(ours.output * signs - peer.output).max()
        print(f"  -> the patterns differ by at most {difference:.1e}")
