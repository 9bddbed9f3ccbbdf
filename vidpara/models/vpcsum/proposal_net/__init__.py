"""VPCSum's first stage: proposing segments."""
