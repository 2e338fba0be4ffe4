"""From bytes to messages, and from messages to readings. It opens no file and no socket."""
