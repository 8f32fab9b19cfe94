"""A client of an apex-zmq actor or of `apex-zmq serve`: it sends observations, and gets actions."""

from apex_zmq_client.client import Client, Refused, RunEnded

__all__ = ["Client", "Refused", "RunEnded"]
