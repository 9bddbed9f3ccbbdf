"""VPCSum's last stage: choosing among the captions."""
