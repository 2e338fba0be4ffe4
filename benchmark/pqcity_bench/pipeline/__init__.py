"""pqcity from end to end, beside the published prototype's flow and plaintext."""
