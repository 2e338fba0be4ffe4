"""A throw-away PostgreSQL on a free loopback port."""

from pqcity_bench import postgres
from support.city import free_ports, need


class Postgres(postgres.Postgres):
    """Use as `with closing(Postgres()) as postgres`, then `City(root, database=postgres.url())`."""

    PASSWORD = "throw-away"
    # Tests make hundreds of databases, and kill processes but never the machine.
    SETTINGS = ("-c", "fsync=off", "-c", "autovacuum=off")

    def __init__(self):
        need(postgres.programs(), "PostgreSQL")
        super().__init__(*free_ports(1), self.PASSWORD)
