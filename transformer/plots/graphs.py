"""Pictures made of lines: the beam's search tree and training curves."""

import collections
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

Scored = Sequence[tuple[tuple[str, ...], float]]

_CURVES = {
    "loss": "training loss",
    "valid_loss": "validation loss",
    "valid_bleu": "validation BLEU",
    "tokens_per_second": "target tokens per second",
}


def beam_tree(live: Scored, finished: Scored) -> Figure:
    """Each step is a column of the beams that lived on, best on top, and below any that ended."""
    columns = collections.defaultdict(list)
    for pieces, _ in (*live, *finished):
        columns[len(pieces)].append(pieces)
    place = {p: (step, -rank) for step, column in columns.items() for rank, p in enumerate(column)}
    place[()] = (0, 0)
    best = {finished[0][0][:length] for length in range(len(finished[0][0]) + 1)}
    ended = dict(finished)

    steps, ranks = max(columns), max(map(len, columns.values()))
    figure = Figure((max(1.1 * (steps + 1), 9), 0.62 * ranks + 1), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.5, steps + 0.6), ylim=(0.4 - ranks, 0.6))
    axes.axis("off")
    axes.set_title(
        "Beams with their log-probability; green: finished, with the normalised score; "
        "orange: the best output",
        fontsize=9,
    )
    for pieces, score in (((), 0.0), *live, *finished):
        colour = "tab:orange" if pieces in best else "0.65"
        (x, y), (parent_x, parent_y) = place[pieces], place[pieces[:-1]]
        axes.plot([parent_x, x], [parent_y, y], color=colour, linewidth=1 + (pieces in best))
        box = {"boxstyle": "round", "ec": colour, "fc": "#d8f0d8" if pieces in ended else "white"}
        label = f"{pieces[-1]}\n{score:.2f}" if pieces else "start"
        axes.text(x, y, label, ha="center", va="center", fontsize=8, bbox=box)
    return figure


def curves(runs: Mapping[str, Sequence[Mapping[str, float]]], x: str = "step") -> Figure:
    """Each run's rows of metrics.jsonl, against "step" or "seconds"."""
    keys = [key for key in _CURVES if any(key in row for rows in runs.values() for row in rows)]
    figure = Figure((3.6 * len(keys) + 0.5, 3.6 + 0.2 * len(runs)), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        lines = []
        for rows in runs.values():
            having = [row for row in rows if key in row and x in row]
            if key == "tokens_per_second":  # The first row includes compilation.
                having = having[1:] or having
            marker = "o" if key.startswith("valid") or len(having) == 1 else ""
            lines += axes.plot([r[x] for r in having], [r[key] for r in having], marker=marker)
        axes.set(title=_CURVES[key], xlabel=x)
        axes.grid(alpha=0.3)
    figure.legend(lines, list(runs), loc="outside lower center", frameon=False)
    return figure
