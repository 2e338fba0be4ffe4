"""Rolls releases out to the fleet. The server only carries them: each node checks for itself."""
