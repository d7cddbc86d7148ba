"""MEL, the Model Editing Language: the scripts that an `edit` command names in `editPath`."""
