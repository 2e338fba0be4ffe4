"""A logger's table, from bytes to rows that have a time. `readings.rows` makes their readings."""
