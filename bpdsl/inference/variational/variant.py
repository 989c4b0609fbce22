"""What the variants of belief propagation share: its driver, with a sweeper of their own."""

from collections.abc import Callable

from bpdsl import jit
from bpdsl.arrays import Floats
from bpdsl.backends.protocol import Backend, Sweeper, Until
from bpdsl.backends.semirings import Ring
from bpdsl.errors import UsageError
from bpdsl.inference.bp import Propagation
from bpdsl.inference.convergence import Stage
from bpdsl.inference.options import Options
from bpdsl.plan.messages import MessageLayout


def refuse_schedules(options: Options) -> None:
    if options.schedule not in ("auto", "parallel"):
        raise UsageError(f"the method {options.method} has no schedule but parallel")


class OwnSweeper(Backend):
    def __init__(self, sweeper: Callable[[Ring], Sweeper]) -> None:
        super().__init__(None)
        self.name, self._sweeper = jit.backend_name(), sweeper

    def sweeper(self, layout: MessageLayout, ring: Ring, threads: int | None) -> Sweeper:
        return self._sweeper(ring)


class Variant(Propagation):
    def iterate(self) -> "Variant":
        super().iterate()
        self.run = self.run._replace(method=self.options.method, backend=jit.backend_name())
        return self

    def _sweep(self, stage: Stage, count: int, until: Until) -> tuple[Floats, int]:
        return self.sweeper.sweep(None, stage.damping, count, until)
