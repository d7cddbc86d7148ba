"""Matrix states: loops that keep a large state inside their kernel, and give only what is read from it."""
