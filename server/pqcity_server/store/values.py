"""A reading's value in SQL, for the views, `query/` and Grafana alike.

It is the rule of `pqcity_core.overlay`, as expressions on `reading r` and `series_info s`. Only a
series that has an overlay looks anything up. They need no function that a SQLite may lack, and
keep clear of the overflow and underflow for which PostgreSQL would fail the whole statement.
"""

from pqcity_core.overlay import FAR, LARGEST, ROUNDED_FROM, ROUNDED_TO, STEPS_A_UNIT, TURN

_ITS_STRETCH = (
    "FROM overlay laid WHERE laid.series_id = r.series_id"
    f" AND laid.since <= coalesce(r.time, {-FAR}) ORDER BY laid.since DESC LIMIT 1"
)
_MOVED = (
    f"CASE WHEN abs(r.value) < {1 / LARGEST} THEN 0 WHEN abs(r.value) < {LARGEST}"
    " THEN r.value * gain END + shift"
)
_TURNED = (
    f"(moved + CASE WHEN wraps = 0 THEN 0 WHEN moved < {-0.5 / STEPS_A_UNIT} THEN {TURN}"
    f" WHEN moved >= {TURN - 0.5 / STEPS_A_UNIT} THEN {-TURN} ELSE 0 END)"
)
_CALIBRATED = (
    "(SELECT mark, gain, valid_low, valid_high, CASE WHEN gain IS NULL THEN r.value"
    f" WHEN abs(moved) + abs(shift) BETWEEN {ROUNDED_FROM} AND {ROUNDED_TO}"
    f" THEN round({_TURNED} * {STEPS_A_UNIT}) / {STEPS_A_UNIT} + 0 ELSE {_TURNED} END AS number"
    f" FROM (SELECT laid.*, {_MOVED} AS moved {_ITS_STRETCH}) stretch) calibrated"
)
_IS_VALID = "number BETWEEN coalesce(valid_low, number) AND coalesce(valid_high, number)"

PLAIN_VALUE = "nullif(r.value, s.no_data)"  # the same as `VALUE`, for a series with no overlay
VALUE = (
    "CASE WHEN r.value = s.no_data THEN NULL WHEN s.overlaid = 1"
    f" THEN (SELECT number FROM {_CALIBRATED} WHERE mark IS NULL AND {_IS_VALID}) ELSE r.value END"
)
FLAG = (
    "CASE WHEN s.overlaid = 1 THEN (SELECT CASE WHEN mark IS NOT NULL THEN 'marked'"
    " WHEN r.value = s.no_data THEN 'no_data' WHEN r.value IS NULL THEN NULL"
    f" WHEN {_IS_VALID} THEN CASE WHEN gain IS NOT NULL THEN 'calibrated' END"
    f" ELSE 'out_of_range' END FROM {_CALIBRATED}) WHEN r.value = s.no_data THEN 'no_data' END"
)
MARK_REASON = (
    "CASE WHEN s.overlaid = 1"
    f" THEN (SELECT reason FROM mark WHERE mark.id = (SELECT laid.mark {_ITS_STRETCH})) END"
)
# On `batch b`: the record of the checkpoint that covers it, as `covers` has noted that, or NULL.
CHECKPOINT = """coalesce(b.checkpoint, (
    SELECT CASE WHEN c.first_sequence <= b.sequence AND c.last_batch >= b.id THEN c.checkpoint END
    FROM cover c WHERE c.node = b.node AND c.epoch = b.epoch AND c.last_sequence >= b.sequence
    ORDER BY c.last_sequence LIMIT 1))"""
IN_SCHEMA = {
    "value": VALUE,
    "value_flag": FLAG,
    "mark_reason": MARK_REASON,
    "checkpoint": CHECKPOINT,
}
