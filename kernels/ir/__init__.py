"""The kernel IR: typed statements, from which the code for every target is printed."""
