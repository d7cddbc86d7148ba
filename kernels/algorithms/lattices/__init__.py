"""The passes over a lattice, for both targets. A target's `Team` says who takes which segments, edges and nodes."""
