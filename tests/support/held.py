"""Runs moe-sched-held, the program with held.c, so that a test need not race the engine."""

from program import BUILD
from server import eventually

HELD = BUILD / "moe-sched-held"
# Options of `call`: no task starts before the host has submitted all that it can.
AFTER_THE_HOST = {"program": HELD, "env": {"MOE_TEST_AWAIT_HOST": "1"}}


def helped(stage):
    """Options with which the first loop that a stage shares out waits for a helper."""
    return {"program": HELD, "env": {"MOE_TEST_AWAIT_HELPER": stage}}


class Hold:
    """A batch with a row at `position` or beyond stands still, until it is released or given up."""

    def __init__(self, folder, position):
        self.path, self.reached = folder / "hold", folder / "hold.reached"
        self.env = {"MOE_TEST_HOLD": str(self.path)}
        self.options = {"program": HELD, "env": self.env}
        self.move_to(position)

    def move_to(self, position):
        self.reached.unlink(missing_ok=True)
        self.path.write_text(str(position))

    def await_batch(self):
        eventually(self.reached.exists)

    def release(self):
        self.path.unlink()
