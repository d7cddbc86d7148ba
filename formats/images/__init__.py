"""Image files, and the maps that list them."""
