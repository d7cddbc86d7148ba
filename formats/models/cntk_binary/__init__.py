"""The model format of CNTK's BrainScript training."""
