"""Every kind of trouble, the gravest first, and the words that all of a kind share."""

from typing import NamedTuple


class Kind(NamedTuple):
    label: str
    outcome: str  # once it is over
    is_warning: bool = False  # readings still arrive whole, and are right


KINDS = {
    ("server", "stopped"): Kind("stopped", "It is running again."),
    ("server", "database"): Kind("database", "Its database answers again."),
    ("server", "ingest"): Kind("not storing", "It is storing readings again."),
    ("server", "broker"): Kind("broker", "Its broker answers again."),
    ("series", "limit"): Kind("past a limit", "It is no longer held to a {} limit."),
    ("series", "exceedance"): Kind("mean past limit", "It is no longer held to the limit {}."),
    ("series", "breach"): Kind("limit breached", "It is no longer held to the limit {}."),
    ("server", "audit"): Kind("audit", "The last audit found no fault."),
    ("server", "address"): Kind("address", "Every node knows its address."),
    ("server", "snapshot"): Kind("snapshot", "No node has shown it to have gone back for a week."),
    ("server", "barred"): Kind("readings barred", "No reading of {} was barred for a day.", True),
    ("server", "settings"): Kind("settings", "server.toml is in force again.", True),
    ("server", "restart"): Kind("restart", "No setting waits for a restart.", True),
    ("server", "policy"): Kind("algorithms", "All algorithms are those of server.toml.", True),
    ("server", "rollout"): Kind("roll-out", "The roll-out of {} is no longer held up."),
    ("server", "release"): Kind("no release", "No node lacks the release {}.", True),
    ("server", "disk"): Kind("disk filling", "Its disk has room again.", True),
    ("server", "clock"): Kind("wrong clock", "Its clock is right again.", True),
    ("server", "backup"): Kind("backup", "The last backup succeeded."),
    ("server", "old-backup"): Kind("old backup", "There is a recent backup again.", True),
    ("server", "notices"): Kind("notices", "Notices go out again."),
    ("server", "forward"): Kind("forwarding", "Forwarding to {} has stopped failing."),
    ("server", "forward-loss"): Kind("not forwarded", "{} has lacked no more for an hour."),
    ("server", "suspicious"): Kind("suspicious", "No more were refused as {} for an hour."),
    ("node", "suspicious"): Kind("suspicious", "No more were refused as {} for an hour."),
    ("node", "clone"): Kind("cloned card", "Only one machine has used its card for a day."),
    ("node", "lost"): Kind("readings lost", "It has lost no more readings."),
    ("series", "silent"): Kind("silent", "It has readings again."),
    ("series", "stuck"): Kind("stuck", "It varies again."),
    ("node", "silent"): Kind("silent", "It is reporting again."),
    ("node", "pair"): Kind("refused", "It is accepted again."),
    ("node", "source"): Kind("source fails", "Its sources work again."),
    ("node", "node.toml"): Kind("node.toml", "Its node.toml is in force again."),
    ("node", "settings"): Kind("settings refused", "It no longer refuses its settings.", True),
    ("node", "update"): Kind("update failed", "Its update to {} has stopped failing.", True),
    ("node", "quota"): Kind("over quota", "It has kept within its quota for an hour."),
    ("node", "quarantined"): Kind("quarantine", "It has no readings in quarantine."),
    ("node", "backlog"): Kind("backlog", "It has caught up with its backlog.", True),
    ("node", "revoked"): Kind("still trying", "The card has not tried for an hour.", True),
    ("series", "unit"): Kind("other unit", "No limit is in another unit than its own.", True),
    ("series", "times"): Kind("wrong times", "Its readings have sound times again.", True),
    ("node", "clock"): Kind("wrong clock", "Its clock agrees with the server's again.", True),
    ("node", "disk"): Kind("disk filling", "Its disk has room again.", True),
}
OF_MEANS = ("exceedance", "breach", "unit")  # the kinds that `[[limit]]` gives
CROSSINGS = ("limit", "exceedance", "breach")
LABELS = {kind: words.label for (_, kind), words in KINDS.items()}
RANKS = {key: rank for rank, key in enumerate(KINDS)}
REPORTED_RANK = RANKS["server", "audit"]  # of a kind that a part of the server has made up
