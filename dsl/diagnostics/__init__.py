"""Source texts, and messages about them."""
