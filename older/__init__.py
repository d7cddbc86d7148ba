"""What CNTK had before BrainScript: front ends to the same nodes, and to the same training."""
