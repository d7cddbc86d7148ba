"""Records launches as CUDA graphs, and replays them."""
