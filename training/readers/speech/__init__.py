"""The readers of speech: utterances with their features, their labels and whatever else is joined to them."""
