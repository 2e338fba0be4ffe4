"""The wire format and every trust decision. No sockets, files, database or wall clock."""
