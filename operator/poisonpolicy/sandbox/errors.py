class SandboxError(Exception):
    """Something that the person running a sandbox can act on. The text says what."""
