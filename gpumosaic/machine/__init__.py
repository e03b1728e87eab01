"""What this process runs on: devices, installed packages, launcher and threads."""
