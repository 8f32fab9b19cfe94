"""Messages, sockets and the store. Time-outs and reconnects live here. Nothing imports torch."""
