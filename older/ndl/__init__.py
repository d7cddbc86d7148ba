"""NDL, the Network Description Language: from a config's `NDLNetworkBuilder` to nodes, and to BrainScript."""
