"""The webhook that reads each GPU pod, and routes or refuses it."""
