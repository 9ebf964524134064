class PluginError(Exception):
    """Ends the command with exit code 1. The text names the cause and, where there is one, the fix."""
