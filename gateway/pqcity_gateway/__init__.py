"""A node whose sources listen for local devices that cannot do post-quantum cryptography."""
