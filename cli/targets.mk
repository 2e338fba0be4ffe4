.PHONY: test-ogc

OGC_JARS := $(CURDIR)/build/ogc

$(OGC_JARS)/.ready: server/tests/ogc-suite.pom.xml
	command -v mvn >/dev/null || scripts/need maven
	mvn -q -B -f $< dependency:copy-dependencies -DoutputDirectory=$(OGC_JARS)
	@touch $@

# OGC's conformance suite against the SensorThings API.
test-ogc: $(READY) $(OGC_JARS)/.ready
	OGC_JARS=$(OGC_JARS) $(BIN)/pytest -q -m optional server/tests/test_ogc.py
