"""Replay buffers, and the frame store and n-step assembly that they share."""
