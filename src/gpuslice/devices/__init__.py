"""GPU back ends."""
