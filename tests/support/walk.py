"""Asks the web port everything that it can be asked, going by its own map of routes."""

import html
import io
import re
import zipfile
from itertools import product
from urllib.parse import quote, urljoin, urlsplit

from pqcity_server.publish.web.sensorthings.model import KINDS, OWN_FEATURES
from pqcity_server.store import IDS_A_BATCH


def addresses(app, ids, names, words, batches, queries):
    """For each route, by its endpoint. `ids`, `names` and `batches` are those of series, nodes and
    batches, and `words` what a visitor might search for. Each page of the whole city is also asked
    with each of the `queries`."""
    found = {}
    for rule in app.url_map.iter_rules():
        if rule.endpoint == "sensorthings.resource":
            own = [f"/v1.1/{quote(each, safe='/?&=$(),;')}" for each in _api(ids, words, batches)]
        elif rule.endpoint == "static":
            own = ["/static/status.css"]
        else:
            values = {key: _values(kind, ids, names) for key, kind in rule._converters.items()}
            given = (dict(zip(values, each, strict=True)) for each in product(*values.values()))
            paths = [rule.build(each)[1] for each in given]
            is_of_one = any(each in (ids, names) for each in values.values())
            endings = ["?last=all"] if is_of_one else ["", *(f"?{each}" for each in queries)]
            own = [path + ending for path in paths for ending in endings]
        found.setdefault(rule.endpoint, []).extend(own)
    return found


def _values(converter, ids, names):
    if items := getattr(converter, "items", None):
        return sorted(items)
    return ids if hasattr(converter, "num_convert") else names


def _api(ids, words, batches):
    for kind, about in KINDS.items():
        counted = (f"{link}($count=true)" if link in KINDS else link for link in about.links)
        yield f"{kind}?$count=true&$expand={','.join(counted)}"
        yield f"{kind}?$count=true&$top=1&$orderby=id desc"
        if kind != "Observations":
            yield from (f"{kind}({id})?$expand={','.join(about.links)}" for id in ids)
    yield "Observations?$resultFormat=dataArray"
    yield "Observations?$count=true&$orderby=result desc&$top=2&$filter=result gt 0"
    yield "Observations?$count=true&$filter=not (Datastream/id eq 1)&$skip=1"
    yield "Observations?$count=true&$filter=startswith(FeatureOfInterest/name, 'z')"
    for id in ids:
        yield f"Datastreams({id})/Observations?$count=true"
        yield f"Observations?$count=true&$filter=Datastream/id eq {id}"
    for word in words:
        yield f"Things?$count=true&$filter=substringof('{word}', description) or name eq '{word}'"
        yield f"Observations?$count=true&$filter=Datastream/properties/node eq '{word}'"
    for reading in (batch * IDS_A_BATCH + 1 for batch in batches):
        yield f"Observations({reading})?$expand=Datastream"
        yield f"FeaturesOfInterest({OWN_FEATURES + reading})"


def walk(client, paths, **how):
    """The status and whole text of each answer, by address. It also follows one link of each form
    that those answers hold, and so comes to the downloads and to what scripts fetch."""
    answers = {path: _ask(client, path, how) for path in paths}
    forms = set(map(_form, answers))
    for path, (_, text) in list(answers.items()):
        for link in re.findall(r' (?:href|data-[a-z-]+)="([^"#]*[/?][^"#]*)', text):
            address = urljoin(path, html.unescape(link))
            if (
                address.startswith("/")
                and "/static/" not in address
                and _form(address) not in forms
            ):
                forms.add(_form(address))
                answers[address] = _ask(client, address, how)
    return answers


def _form(address):
    parts = urlsplit(address)
    return parts.path, frozenset(re.findall(r"([^&=]+)=", parts.query)) - {"last", "from", "to"}


def _ask(client, path, how):
    headers = {"Accept": "text/html"} | how.get("headers", {})
    with client.get(path, **how | {"headers": headers}) as answer:
        data, told = answer.data, [pair for pair in answer.headers if pair[0] not in _VARYING]
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as book:
            data = b"".join(book.read(name) for name in book.namelist() if name.startswith("xl/"))
    return answer.status_code, f"{told}\n{data.decode(errors='replace')}"


_VARYING = "Set-Cookie", "Date", "Content-Length"
