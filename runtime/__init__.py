"""Layouts and values on the device, and the three back ends."""
