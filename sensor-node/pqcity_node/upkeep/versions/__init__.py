"""The versions of pqcity on a node: what it trusts, and how it moves from one to the next.

The service fills a staging folder and asks. A helper that runs as root, from the version that was
last kept, verifies again, builds the new version's folder, and puts it on probation.
"""
