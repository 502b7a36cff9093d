"""The memory that request bodies, held frames and captures share."""


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class Claim:
    __slots__ = ("_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def resize(self, size: int, *, granted: int = 0) -> bool:
        """False, with nothing changed, if there is no room. Up to `granted` there always is."""
        budget = self._budget
        if size > max(self.size, granted) and budget.used + size - self.size > budget.limit:
            return False
        budget.used += size - self.size
        self.size = size
        return True


class Claims:
    """One exchange's claims, so that they all end with it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._claims: list[Claim] = []

    def new(self) -> Claim:
        self._claims.append(Claim(self._budget))
        return self._claims[-1]

    def end(self) -> None:
        for claim in self._claims:
            claim.resize(0)
