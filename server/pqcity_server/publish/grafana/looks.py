"""How each kind of panel is drawn. Options that are left out take Grafana's defaults."""

from typing import Any

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue as Setting

from .model import Panel

_LEGEND = {
    "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
    "tooltip": {"mode": "multi", "sort": "desc"},
}
_MARKERS = {
    "type": "markers",
    "name": "Series",
    "tooltip": True,
    "location": {"mode": "coords", "latitude": "latitude", "longitude": "longitude"},
    "config": {
        "showLegend": True,
        "style": {"color": {"field": "Value"}, "size": {"fixed": 7}, "opacity": 0.9},
    },
}
_MAP = {
    "view": {"id": "fit", "allLayers": True, "zoom": 15},
    "basemap": {"type": "osm-standard", "name": "OpenStreetMap", "config": {}},  # needs no key
    "layers": [_MARKERS],
}
_BARS = {"drawStyle": "bars", "fillOpacity": 80, "barAlignment": 1, "showPoints": "never"}
_STACKS = {"orientation": "horizontal", "stacking": "normal", "showValue": "never"}
_NUMBERS = {
    "reduceOptions": {"calcs": ["lastNotNull"]},
    "textMode": "value_and_name",
    "graphMode": "none",
}

# Grafana's panel type, its options, and its options for fields.
_KINDS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "lines": ("timeseries", _LEGEND, {"lineWidth": 2, "spanNulls": True}),
    "bars": ("timeseries", _LEGEND, _BARS | {"stacking": {"mode": "normal", "group": "A"}}),
    "numbers": ("stat", _NUMBERS, {}),
    "stacks": ("barchart", _LEGEND | _STACKS, {"fillOpacity": 80}),
    "table": ("table", {"showHeader": True}, {"filterable": True, "minWidth": 90}),
    "map": ("geomap", _MAP, {}),
}
STARTS = {f'{{"type":"{name}"' for name, _, _ in _KINDS.values()}  # of a panel's JSON

_COLOURED = Setting("custom.cellOptions", {"type": "color-text"})
_STATES = {"active": "green", "silent": "red", "suspicious": "red", "enrolled": "yellow"}
_STATES |= {"high": "red", "low": "red"}
_LIMIT = [
    Setting("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
    Setting("color", {"mode": "fixed", "fixedColor": "red"}),
]


def of(panel: Panel) -> build.Panel:
    name, options, custom = _KINDS[panel.kind]
    drawn = (
        build.Panel()
        .type(name)
        .title(panel.title)
        .description(panel.description)
        .span(panel.width)
        .height(panel.height)
        .options(options)
        .custom(custom)
        .unit(panel.unit)
        .thresholds(build.ThresholdsConfig().steps([models.Threshold(color="text")]))
    )
    if name == "timeseries":
        drawn.display_name("${__field.labels.line}")
    if panel.kind == "lines":
        drawn.override_by_regexp(".*(High|Low) limit [-0-9].*", _LIMIT)
    if panel.kind == "map":
        drawn.color_scheme(build.FieldColor().mode(models.FieldColorModeId.CONTINUOUS_BL_YL_RD))
    for column, unit in panel.units.items():
        drawn.override_by_name(column, [Setting("unit", unit)])
    for column in panel.alarms:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": 1}]
        alarm = Setting("thresholds", {"mode": "absolute", "steps": steps})
        drawn.override_by_name(column, [alarm, _COLOURED] if name == "table" else [alarm])
    for column in ("State", "Kind"):
        if f'AS "{column}"' in panel.sql:
            colours = {state: {"color": colour} for state, colour in _STATES.items()}
            mapped = Setting("mappings", [{"type": "value", "options": colours}])
            drawn.override_by_name(column, [mapped, _COLOURED])
    return drawn
