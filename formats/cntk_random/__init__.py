"""The random numbers that CNTK draws on a CPU, bit for bit."""
