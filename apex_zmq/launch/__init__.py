"""Starts and controls a whole run, in one process or in several on one machine."""
