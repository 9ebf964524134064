"""The plugin, `kubectl poison`."""
