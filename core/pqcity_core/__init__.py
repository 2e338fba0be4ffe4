"""What node and server share: the protocol, the transports and safe use of the disk."""
