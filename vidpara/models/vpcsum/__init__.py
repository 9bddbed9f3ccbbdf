"""The four trained stages of Liu and Wan's VPCSum."""
