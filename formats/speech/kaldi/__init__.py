"""Kaldi's tables of features and of alignments. No command that one of them names is ever run."""
