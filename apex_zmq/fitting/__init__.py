"""Chooses the devices and process counts that a config leaves out, to suit the machine."""
