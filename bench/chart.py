"""Draws the headline rows as an SVG bar chart."""

ROWS = ("first-load", "first-load-orbax", "first-pause", "large-save", "many-save", "many-load")
COLOURS = {"shardkeep": "#1f6feb", "orbax": "#9198a1"}


def draw(results, path):
    """Each row has a scale of its own. Rows that were not measured are left out."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    rows = [results["rows"][name] for name in ROWS if name in results["rows"]]
    rows = [row for row in rows if COLOURS.keys() <= row["medians"].keys()]
    figure = Figure(figsize=(7.5, 0.5 * len(rows) + 0.6), layout="constrained")
    axes = figure.subplots()
    for offset, (name, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        shares = [row["medians"][name] / row["medians"]["orbax"] for row in rows]
        places = [i + offset for i in range(len(rows))]
        bars = axes.barh(places, shares, 0.38, color=colour, label=name)
        axes.bar_label(bars, [f"{row['medians'][name]:.2g} s" for row in rows], padding=3)
    axes.set_yticks(range(len(rows)), [row["title"] for row in rows])
    axes.set(xticks=[], xlim=(0, 1.12))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardkeep"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
