"""The Graph, and the ways to build one."""
