# Mosquitto, the server and Grafana. Copy env.example to .env first; see docs/operations.md.
name: pqcity

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}

x-pqcity: &pqcity
  <<: *confined
  build: {context: .., dockerfile: docker/Dockerfile}
  user: "10001:10001"
  init: true
  read_only: true
  tmpfs: [/tmp]

x-often: &often {interval: 10s, timeout: 5s, retries: 6, start_period: 2m}

x-demo-node: &demo-node
  <<: *pqcity
  profiles: [demo]
  command: [pqcity, node, run]
  healthcheck: {<<: *often, interval: 5m, timeout: 1m, test: [CMD, pqcity, node, doctor]}
  volumes: [demo:/srv/pqcity/demo]
  depends_on:
    demo-enrol: {condition: service_completed_successfully}
    demo-feed: {condition: service_healthy}

services:
  # Makes the keys once, and every service's configuration each time.
  setup:
    <<: *pqcity
    restart: "no"
    command: [python, /opt/pqcity/entry.py, setup]
    environment:
      PQCITY_HOST: ${PQCITY_HOST:?name this machine in docker/.env, as env.example shows}
      PQCITY_WEB_PASSWORD: ${PQCITY_WEB_PASSWORD:?choose one in docker/.env}
      PQCITY_GRAFANA_PASSWORD: ${PQCITY_GRAFANA_PASSWORD:?choose one in docker/.env} # to check it
      PQCITY_HTTP_PORT: ${PQCITY_HTTP_PORT:-8470}
      PQCITY_MQTT_PORT: ${PQCITY_MQTT_PORT:-8471}
      PQCITY_WEB_ADDRESS: ${PQCITY_WEB_ADDRESS:-127.0.0.1}
      PQCITY_WEB_PORT: ${PQCITY_WEB_PORT:-8472}
      ROOT: /srv/pqcity
      LISTEN: 0.0.0.0
      MOSQUITTO_HOST: mosquitto
      MOSQUITTO_PLUGIN: /usr/lib/mosquitto_dynamic_security.so
      POSTGRES_ADDRESS: postgres:5432
    volumes:
      - ./server.toml:/srv/pqcity/server.toml:ro
      - server:/srv/pqcity/server
      - data:/srv/pqcity/server/data
      - next-root:/srv/pqcity/server-next-root
      - broker:/srv/pqcity/broker
      - provisioning:/srv/pqcity/provisioning
      - passwords:/srv/pqcity/passwords:ro
    depends_on:
      postgres: {condition: service_healthy, required: false}

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "10001:10001"
    read_only: true
    command: [mosquitto, -c, /srv/pqcity/broker/mosquitto.conf]
    environment:
      XDG_CONFIG_HOME: /srv/pqcity/broker # where mosquitto_sub finds its options
    ports: ["${PQCITY_MQTT_PORT:-8471}:${PQCITY_MQTT_PORT:-8471}"]
    volumes: [broker:/srv/pqcity/broker]
    ulimits: {nofile: 65536}
    healthcheck: {<<: *often, test: [CMD, mosquitto_sub, -E]}
    depends_on:
      setup: {condition: service_completed_successfully}

  server:
    <<: *pqcity
    command: [pqcity, server, run, --workers, "${PQCITY_WORKERS:-1}"]
    ports:
      - "${PQCITY_HTTP_PORT:-8470}:${PQCITY_HTTP_PORT:-8470}"
      - "${PQCITY_WEB_ADDRESS:-127.0.0.1}:${PQCITY_WEB_PORT:-8472}:${PQCITY_WEB_PORT:-8472}"
    volumes:
      - server:/srv/pqcity/server
      - data:/srv/pqcity/server/data
    healthcheck:
      <<: *often
      test: [CMD, python, -c, &get "import sys, urllib.request as u; u.urlopen(sys.argv[1])",
             "http://127.0.0.1:${PQCITY_HTTP_PORT:-8470}/healthz"]
    depends_on:
      mosquitto: {condition: service_healthy}

  # It sees the database's folder, and none of the keys.
  grafana:
    <<: *confined
    image: grafana/grafana:13.3.1
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${PQCITY_GRAFANA_PASSWORD:?choose one in docker/.env}
      GF_PLUGINS_PREINSTALL_SYNC: frser-sqlite-datasource@4.0.6
      GF_PATHS_PROVISIONING: /srv/pqcity/provisioning
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /srv/pqcity/provisioning/dashboards/pqcity/city.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["${PQCITY_GRAFANA_ADDRESS:-127.0.0.1}:${PQCITY_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - data:/srv/pqcity/server/data:ro
      - provisioning:/srv/pqcity/provisioning:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *often
      test: [CMD, curl, -fsS, "http://127.0.0.1:3000/api/health"]
    depends_on:
      server: {condition: service_healthy}

  # Once there are passwords, a new server keeps its store in PostgreSQL.
  postgres-passwords:
    <<: *pqcity
    profiles: [postgres]
    restart: "no"
    command: [python, /opt/pqcity/entry.py, passwords]
    environment: {ROOT: /srv/pqcity}
    volumes: [passwords:/srv/pqcity/passwords]

  postgres:
    <<: *confined
    profiles: [postgres]
    image: postgres:17.6-bookworm
    user: postgres
    shm_size: 256m
    environment:
      POSTGRES_PASSWORD_FILE: /srv/pqcity/passwords/postgres
    volumes:
      - passwords:/srv/pqcity/passwords:ro
      - postgres:/var/lib/postgresql/data
    healthcheck: {<<: *often, test: [CMD, pg_isready, -h, 127.0.0.1]}
    depends_on:
      postgres-passwords: {condition: service_completed_successfully}

  demo-feed:
    <<: *pqcity
    profiles: [demo]
    command: [python, -m, pqcity.demo.replay, --host, 0.0.0.0, --port, "8480"]
    healthcheck: {<<: *often, test: [CMD, python, -c, *get, "http://127.0.0.1:8480/EWR/v1.1"]}

  demo-enrol:
    <<: *pqcity
    profiles: [demo]
    restart: "no"
    command: [python, /opt/pqcity/entry.py, demo]
    environment:
      ROOT: /srv/pqcity
      SERVER_URL: http://server:${PQCITY_HTTP_PORT:-8470}
      FEED_URL: http://demo-feed:8480
    volumes:
      - server:/srv/pqcity/server
      - data:/srv/pqcity/server/data
      - demo:/srv/pqcity/demo
    depends_on:
      server: {condition: service_healthy}

  demo-1:
    <<: *demo-node
    environment: {PQCITY_DIR: /srv/pqcity/demo/demo-1}

  demo-2:
    <<: *demo-node
    environment: {PQCITY_DIR: /srv/pqcity/demo/demo-2}

volumes:
  server: # server.toml and the keys
  data: # the SQLite database
  next-root: # until you take it off the machine; only `setup` mounts it
  broker:
  provisioning:
  grafana:
  passwords:
  postgres:
  demo:
