"""The language server behind `brainc lsp`."""
