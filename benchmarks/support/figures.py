"""Medians with their spread, in Markdown tables. A result is a dict from a column's title to a number."""

from statistics import median


def spread(values):
    values = list(values)
    middle, low, high = map(number, (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low}-{high})"


def ratio(results, baseline, column):
    """Round by round, since neighbouring runs meet the same load."""
    return spread(one[column] / other[column] for one, other in zip(results, baseline, strict=True))


def print_table(titles, rows):
    lines = [titles, ["---"] * len(titles), *rows]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def print_results(title, results):
    """One row for each name in `results`."""
    columns = list(next(iter(results.values()))[0])
    rows = [[name, *(spread(run[it] for run in runs) for it in columns)] for name, runs in results.items()]
    print_table([title, *columns], rows)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
