"""The report's figures. Only this module needs the `plots` extra."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import cycle, product
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from PIL import Image

from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE
from pqcity_crypto import advisories

from ..studies.folder import Measurements
from ..studies.rows import STEPS, Pair, Payload, Primitive
from ..studies.timing import OPERATIONS
from ..units import duration, size
from .figures import cheapest
from .recommend import Cost, Needs, costs
from .summary import PICTURE

_KINDS = {"kem": "KEMs", "signature": "Signatures"}
_STYLE: Any = {"font.size": 8, "text.parse_math": False, "axes.axisbelow": True}
_DEFAULT_COLOUR = "#dff0d8"
_ASIDE: Any = {"color": "0.4", "fontsize": 7, "va": "center"}
_COLOURS = [colormaps["tab10"](index) for index in range(10)]


def draw(data: Measurements) -> list[tuple[str, str, bytes]]:
    """The file name, the title and the PNG of each plot."""
    plots: list[tuple[str, str, bytes]] = []
    with rc_context(_STYLE):
        device = data.devices[0]
        if choices := _choices(costs(data, device, device, Needs())):
            title = f"The cost of one message, with a default install, on {device}"
            plots.append((PICTURE, title, _png(_cost_of_a_message(choices), title, dpi=110)))
        for title, figure in _figures(data):
            name = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:120]
            name += f"-{len(plots)}" * any(plot[0] == f"{name}.png" for plot in plots)
            plots.append((f"{name}.png", title, _png(figure, title)))
    return plots


def _png(figure: Figure, title: str, dpi: int = 96) -> bytes:
    figure.suptitle(title, fontsize=11)
    picture, png = BytesIO(), BytesIO()
    figure.savefig(picture, dpi=dpi, format="tiff")
    # A palette makes the file a quarter of the size, which counts in a repository.
    palette = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    palette.save(png, "png", optimize=True)
    return png.getvalue()


def _choices(among: list[Cost]) -> list[Cost]:
    """Of what could be recommended, the first set of each family at each level."""
    first: dict[tuple[str, int], Cost] = {}
    for cost in among:
        row = cost.algorithm
        if row.status in ("standard", "candidate") and not advisories(
            row.name, cost.node.row.backend
        ):
            first.setdefault((row.family, row.level), cost)
    return list(first.values())


def _cost_of_a_message(choices: list[Cost]) -> Figure:
    figure = Figure((9, 1.3 + 0.21 * len(choices)), layout="constrained")
    time, added = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    places = [n + (cost.algorithm.kind != "kem") for n, cost in enumerate(choices)]
    sides = {"node": "node: encapsulate or sign", "server": "server: decapsulate or verify"}
    for (side, label), style in zip(sides.items(), _styles([*sides]).values(), strict=True):
        _, means, low, high = zip(*(getattr(cost, side) for cost in choices), strict=True)
        time.hlines(places, low, high, color=style["color"])
        time.plot(means, places, label=label, **style)
    bars = added.barh(places, [cost.bytes for cost in choices], height=0.6, color="0.65")
    added.bar_label(bars, [f"{cost.bytes:,.0f}" for cost in choices], padding=2)
    added.set_xlim(100, 8 * max(cost.bytes for cost in choices))
    _logarithmic(added, "x", size, "bytes added, with a share of the public key")
    names = [f"{cost.algorithm.name}, level {cost.algorithm.level}" for cost in choices]
    time.set_yticks(places, names)
    time.set_ylim(places[-1] + 0.7, places[0] - 0.7)
    for place, tick, cost in zip(places, time.get_yticklabels(), choices, strict=True):
        runs = min(cost.node.row.runs, cost.server.row.runs)
        basis = f"{cost.node.row.backend}, {runs:,}+ runs"
        added.text(1.02, place, basis, transform=added.get_yaxis_transform(), **_ASIDE)
        if cost.algorithm.name in (DEFAULT_KEM, DEFAULT_SIGNATURE):
            tick.set_fontweight("bold")
            for axes in (time, added):
                axes.axhspan(place - 0.5, place + 0.5, color=_DEFAULT_COLOUR, zorder=0)
    _logarithmic(time, "x", duration, "mean time, with its 95% interval")
    time.fill_between([], [], color=_DEFAULT_COLOUR, label="the default pair")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _figures(data: Measurements) -> Iterator[tuple[str, Figure]]:
    styles = _styles([row.backend for row in data.good(Primitive)])
    for device, kind in product(data.devices, _KINDS):
        rows = [row for row in data.good(Primitive, device) if row.kind == kind]
        for step in OPERATIONS[kind] if rows else ():
            yield f"{_KINDS[kind]}: {step} on {device}", _times(rows, step, styles)
    for kind, noun in _KINDS.items():
        if rows := [row for row in data.good(Primitive) if row.kind == kind]:
            yield f"{noun}: sizes", _sizes(rows, "ciphertext" if kind == "kem" else kind)
    for device in data.devices:
        if rows := [row for row in data.good(Primitive, device) if row.kind in _KINDS]:
            yield f"Time against bytes on {device}", _time_against_bytes(rows)
        if pairs := data.good(Pair, device):
            yield f"The eight steps from {device}", _steps(pairs)
        if payloads := data.good(Payload, device):
            yield f"Large payloads on {device}", _payloads(payloads)


def _times(rows: list[Primitive], step: str, styles: dict[str, Any]) -> Figure:
    rows = sorted((row for row in rows if row.operation == step), key=lambda row: row.mean_us or 0)
    names = list(dict.fromkeys(row.algorithm for row in rows))
    figure, axes = _list(names)
    for backend, style in styles.items():
        if own := [row for row in rows if row.backend == backend]:
            places, means = [names.index(r.algorithm) for r in own], [r.mean_us or 0 for r in own]
            low = [row.ci_low_us or row.mean_us or 0 for row in own]
            high = [row.ci_high_us or row.mean_us or 0 for row in own]
            axes.hlines(places, low, high, color=style["color"])
            axes.plot(means, places, label=backend, **style)
    _logarithmic(axes, "x", duration, "mean, with its 95% interval; primitives.csv has the runs")
    axes.legend(title="back end", loc="upper right")
    return figure


def _sizes(rows: list[Primitive], output: str) -> Figure:
    sizes = {row.algorithm: (row.output_bytes or 0, row.public_bytes or 0) for row in rows}
    names = sorted(sizes, key=sizes.__getitem__)
    figure, axes = _list(names)
    styles = _styles([output, "public key"])
    styles["public key"] |= {"fillstyle": "none", "markersize": 7}  # the two are often equal
    for index, (label, style) in enumerate(styles.items()):
        axes.plot([sizes[name][index] for name in names], range(len(names)), label=label, **style)
    _logarithmic(axes, "x", size, "size")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _time_against_bytes(rows: list[Primitive]) -> Figure:
    figure = Figure((10, 5.5), layout="constrained")
    for axes, (kind, noun) in zip(figure.subplots(1, 2), _KINDS.items(), strict=True):
        step = OPERATIONS[kind][1]
        best = [
            (row, one.value)
            for one in cheapest(rows, step)
            if isinstance(row := one.row, Primitive)
        ]
        for family, style in _styles(sorted(row.family for row, _ in best)).items():
            own = [(row.output_bytes, time) for row, time in best if row.family == family]
            axes.plot(*zip(*own, strict=True), label=family, **style)
        axes.set_title(noun)
        if best:
            _logarithmic(axes, "x", size, "added to each message")
            _logarithmic(axes, "y", duration, f"{step}: mean on the fastest back end")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=4, frameon=False)
    return figure


def _steps(pairs: list[Pair]) -> Figure:
    first = pairs[0]
    pairs = [pair for pair in pairs if pair.job[2:] == first.job[2:]]
    pairs.sort(key=lambda pair: pair.round_trip_us or 0)
    figure, axes = _list([f"{pair.kem} + {pair.signature}" for pair in pairs])
    for step, style in _styles([*STEPS, "round_trip"]).items():
        times = [getattr(pair, f"{step}_us") for pair in pairs]
        axes.plot(times, range(len(pairs)), label=step.replace("_", " "), **style)
    compression = "compressed" if first.compression else "not compressed"
    setting = f"{compression}, over {first.transport} to {first.server}"
    _logarithmic(axes, "x", duration, f"median for 100 observations, {setting}")
    figure.legend(loc="outside lower center", ncols=5)
    return figure


def _payloads(rows: list[Payload]) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, style in _styles([f"{row.kem} + {row.cipher}" for row in rows]).items():
        own = sorted((r for r in rows if f"{r.kem} + {r.cipher}" == name), key=lambda r: r.job)
        sizes = [row.size_bytes for row in own]
        axes.plot(sizes, [r.encrypt_us or 0 for r in own], label=name, **style | {"linestyle": "-"})
        each = [row.each_block_extrapolated_us or 0 for row in own]
        label = f"{own[0].kem} for each block (extrapolated)"
        axes.plot(sizes, each, "--", label=label, color=style["color"])
    _logarithmic(axes, "x", size, "payload")
    _logarithmic(axes, "y", duration, "time to encrypt")
    axes.legend()
    return figure


def _list(names: list[str]) -> tuple[Figure, Axes]:
    figure = Figure((8, 1.6 + 0.14 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names), -1)
    return figure, axes


def _logarithmic(axes: Axes, which: str, unit: Any, label: str) -> None:
    axes.set(**{f"{which}scale": "log", f"{which}label": label})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_formatter(FuncFormatter(lambda value, _: unit(value)))
    axis.set_minor_formatter(FuncFormatter(lambda value, _: unit(value) * bool(high < 8 * low)))
    axes.grid(color="0.9")


def _styles(names: list[str]) -> dict[str, Any]:
    """Shape as well as colour tells series apart."""
    looks = zip(dict.fromkeys(names), cycle(_COLOURS), cycle("os^Dv<>Pp*hXd"))
    common = {"linestyle": "", "markersize": 4.5, "alpha": 0.85}
    return {name: {"color": colour, "marker": marker, **common} for name, colour, marker in looks}
