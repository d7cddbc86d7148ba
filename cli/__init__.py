"""The `brainc` command: a module or a package for each subcommand, and the options that they share."""
