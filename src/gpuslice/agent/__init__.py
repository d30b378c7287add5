"""The node agent: starts each container on its own slice, and reports what the node has."""
