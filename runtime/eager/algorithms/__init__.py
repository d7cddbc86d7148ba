"""The plain form of each `Algorithm`, in the operators of torch."""
