"""A checked network bound to parameters and data, for the command line, the module and training."""
