"""For tests of the compiled core. `make test` builds it first, so it skips none of them."""

import pytest

from pqcity_crypto import compiled

needs_core = pytest.mark.skipif(bool(compiled.absence()), reason=compiled.absence())
