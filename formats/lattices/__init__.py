"""Lattices for sequence training: their archives and tables of contents, and the HMMs of their units."""
