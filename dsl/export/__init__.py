"""A network as records or as text, and the reference of the library."""
