"""The networks that are timed, their data, and the same computations by other means."""
