"""A command's result, as text for a person."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

Result = dict[str, Any]


def report(arguments: Namespace, result: Result) -> str:
    if "n_rows" in result:
        lines = _fit_report(result, arguments.model)
    elif "pvalues" in result:
        lines = _test_report(result)
    elif "written" in result:
        n_rows = next(iter(result["views"].values()))["shape"][0]
        kind = "table" if result["is_table"] else "Zarr store"
        lines = [f"Wrote {n_rows:,} rows to the {kind} {_short(result['written'])}."]
    else:
        lines = _lines({key: value for key, value in result.items() if key != "warnings"})
    return "\n".join(lines)


def _fit_report(result: Result, path: str) -> list[str]:
    lines = [f"Fitted {result['model']} to {result['n_rows']:,} rows, and saved it as {path}."]
    for key, what in (("confound_names_in", "Confounds"), ("groups_column", "Groups")):
        lines += [f"{what}: {_short(result[key]).strip('[]')}"] if result.get(key) else []
    if "scores" in result:
        scores = result["scores"]
        lines += ["", *_table({"candidate": list(scores), "held out": list(scores.values())})]
        lines += [f"Chosen: {', '.join(_lines(result['best_params']))}"]
    views = {"view": result["view_names"], "columns": result["n_columns"], "c": result.get("c")}
    views |= {"standardised": result.get("scale"), "gamma": result.get("gamma")}
    lines += ["", *_table(views)]
    if "correlations" in result:
        trained, held = result["correlations"], result.get("cv_correlations")
        components = {"component": list(range(len(trained))), "correlation in training": trained}
        lines += ["", *_table(components | {"held out": held})]
        if held is None and "scores" not in result:
            lines += [
                "No rows were held out, since nothing was tuned. Run test, or score new rows."
            ]
    else:
        chosen = {"Classes": "classes", "Penalty": "alpha", "Vote": "vote"}
        chosen |= {"Iterations": "n_iter", "Converged": "converged"}
        lines += ["", *_lines({name: result[key] for name, key in chosen.items() if key in result})]
        if "scores" not in result:
            lines += ["For the accuracy on held-out rows, run search, or score new rows."]
    return lines + [f"Warning: {warning}" for warning in result["warnings"]]


def _test_report(result: Result) -> list[str]:
    pvalues = result["pvalues"]
    columns = {"component": list(range(len(pvalues))), "p-value": pvalues}
    lines = _table(columns | {"held-out correlation": result["correlations"]})
    count = sum(pvalue <= 0.05 for pvalue in pvalues)
    net = f", net of {_short(result['confounds']).strip('[]')}" if result["confounds"] else ""
    return [
        *lines,
        f"At the 5% level, the views share {count} of these {len(pvalues)} dimensions{net}.",
        f"The test rearranged {result['units']}"
        + ", and repeated the search on half of them" * bool(result["searched"])
        + ".",
    ]


def _table(columns: dict[str, Sequence[Any] | None]) -> list[str]:
    """Columns that hold nothing are left out."""
    texts = [
        [title, *[_short(value, 3) for value in values]]
        for title, values in columns.items()
        if values is not None and any(value is not None for value in values)
    ]
    widths = [max(map(len, column)) for column in texts]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*texts, strict=True)]


def _lines(result: Result, indent: str = "") -> list[str]:
    lines = []
    for key, value in result.items():
        if isinstance(value, dict) and value:
            lines += [f"{indent}{_short(key)}:", *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{_short(key)}: {_short(value)}")
    return lines


def _short(value: Any, digits: int = 6) -> str:
    if isinstance(value, list):
        return "[" + ", ".join([*map(_short, value[:12]), *["..."] * (len(value) > 12)]) + "]"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value) if str(value).isprintable() else repr(value)
