"""The sidecar program: it feeds an app over localhost HTTP."""
