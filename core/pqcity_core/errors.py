"""The one base error. Its message is a single line that names the cause and the remedy."""


class PqcityError(Exception):
    pass
