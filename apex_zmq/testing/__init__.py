"""Conformance checks for an algorithm of your own. The built-in ones pass the same."""

from apex_zmq.testing.conformance import check_algorithm

__all__ = ["check_algorithm"]
