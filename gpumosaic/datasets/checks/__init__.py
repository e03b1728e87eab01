"""From what a reader found to a checked Dataset."""
