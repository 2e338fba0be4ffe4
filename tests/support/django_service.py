"""Runs django-ogc-sensorthings on a loopback port: `python django_service.py FOLDER [PORT]`.

Prints the service root. Each line of input, `STREAM SECONDS RESULT`, then stores an observation
and is answered with its Datastream's id and its own.
"""

import sys
import threading
from datetime import UTC, datetime
from uuid import UUID

import django
import waitress
from django.conf import settings

urlpatterns = []


def main(folder, port=0):
    application = None
    server = waitress.create_server(lambda *call: application(*call), host="127.0.0.1", port=port)
    origin = f"http://127.0.0.1:{server.effective_port}"
    v1_1 = "sensorthings.versions.v1_1"
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/service.db"}
    settings.configure(
        SECRET_KEY="test",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        DATABASES={"default": database | {"OPTIONS": {"init_command": "PRAGMA synchronous=0"}}},
        INSTALLED_APPS=[v1_1, f"{v1_1}.backends.django", f"{v1_1}.extensions.dataarray"],
        SENSORTHINGS_V1_1_SERVICE_URL=origin,
        SENSORTHINGS_V1_1_ID_TYPE=UUID,
        SENSORTHINGS_V1_1_ID_DELIMITER="'",
        SENSORTHINGS_V1_1_BACKEND_ADAPTER=f"{v1_1}.backends.django.adapter.DjangoBackendAdapter",
    )
    django.setup()
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.urls import include, path
    from sensorthings.versions.v1_1.backends.django import models

    urlpatterns.append(path("", include(f"{v1_1}.urls")))
    call_command("migrate", verbosity=0)
    application = get_wsgi_application()
    threading.Thread(target=server.run, daemon=True).start()

    point = {"type": "Point", "coordinates": [-79.4, 43.7]}
    thing = models.Thing.objects.create(name="mast")
    thing.locations.create(name="roof", location=point)
    feature = models.FeatureOfInterest.objects.create(name="air", feature=point)
    shared = {
        "thing": thing,
        "sensor": models.Sensor.objects.create(name="probe", encoding_type="text/html"),
        "observed_property": models.ObservedProperty.objects.create(name="temperature"),
        "unit_of_measurement": {"name": "degree Celsius", "symbol": "°C", "definition": "Cel"},
        "observation_type": models.Datastream.OM_MEASUREMENT,
    }
    print(f"{origin}/v1.1", flush=True)
    for line in sys.stdin:
        name, seconds, result = line.split()
        stream, _ = models.Datastream.objects.get_or_create(name=name, defaults=shared)
        time = datetime.fromtimestamp(float(seconds), UTC)
        row = stream.observations.create(
            phenomenon_time_begin=time, result_time=time, result=result, feature_of_interest=feature
        )
        print(stream.id, row.id, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
