"""A checked network bound to parameters and data: what the command line, the module and training have in common."""
