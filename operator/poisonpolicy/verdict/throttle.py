"""How much to send to an app that says it is busy: one less for each refusal, a little more for a success."""

SHORTEST_HOLD_MS = 250
LONGEST_HOLD_MS = 300_000


class Throttle:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._window = float(concurrency)
        self.held_until = 0
        self.succeeded_since_busy = True

    @property
    def limit(self) -> int:
        return int(self._window)

    def succeeded(self) -> None:
        self.succeeded_since_busy = True
        self._window = min(self._window + 0.5 / self._window, self._concurrency)

    def narrow(self) -> None:
        self._window = max(self._window - 1, 1)

    def busy(self, retry_after_ms: int | None, waits_by_itself: bool, now: int) -> None:
        """`waits_by_itself`: this message has had a busy reply before, and its backoff covers the new one."""
        # One message that always gets a 503 must not hold back the others while they succeed.
        if not (waits_by_itself and self.succeeded_since_busy):
            hold = max(retry_after_ms or 0, SHORTEST_HOLD_MS if self._window < 2 else 0)
            self.held_until = max(self.held_until, now + min(hold, LONGEST_HOLD_MS))
            self.narrow()
        self.succeeded_since_busy = False
