class PluginError(Exception):
    """Ends the command with exit code 1. The text names the cause and, where there is one, the fix."""


class UsageError(Exception):
    """Flags that make no sense together. The exit code is 2, as for a bad value."""
