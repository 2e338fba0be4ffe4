"""From a frame on either transport to a commit and a receipt. It all runs on one thread."""
