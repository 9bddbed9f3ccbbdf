"""VPCSum's second stage: captioning each segment."""
