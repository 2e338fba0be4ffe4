.PHONY: dashboards test-docker

COMPOSE ?= build/compose/bin/docker-compose

# Rewrites Grafana's JSON from the definitions in server/pqcity_server/publish/grafana.
dashboards: $(READY)
	$(BIN)/python -m pqcity_server.publish.grafana.generate

build/compose/bin/docker-compose:
	@command -v micromamba >/dev/null || { echo 'Install micromamba, or name a Compose program with COMPOSE="docker compose".' >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/build/compose -c conda-forge docker-compose

# Needs no container engine: Compose reads the file, and its services run as plain processes.
test-docker: $(READY) $(filter build/%,$(COMPOSE))
	scripts/need mosquitto mosquitto-clients postgresql
	COMPOSE='$(COMPOSE)' $(BIN)/pytest -q -m optional docker/tests
