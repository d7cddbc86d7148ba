"""The files of speech recognition, in the formats of HTK and Kaldi."""
