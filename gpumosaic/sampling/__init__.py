"""Which images go where, by draws that are functions of their address."""
