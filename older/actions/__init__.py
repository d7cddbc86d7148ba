"""The actions that few configs use."""
