"""ZeroMQ and Redis: messages, sockets, time-outs and reconnects. Nothing here imports torch."""
