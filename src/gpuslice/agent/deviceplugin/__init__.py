"""Everything that knows of kubelet's device plugin protocol, slots and checkpoint."""
