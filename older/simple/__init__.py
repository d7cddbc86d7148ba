"""`SimpleNetworkBuilder`: a few kinds of network, chosen and sized by keys."""
