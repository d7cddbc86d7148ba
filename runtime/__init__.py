"""Layouts and values on the device, and the two back ends."""
