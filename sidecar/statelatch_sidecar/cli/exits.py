"""How a command ends."""

SUCCESS = 0
FINDING = 1
WRONG_CALL = 2


class Stop(Exception):
    """End the command with a message on standard error."""

    def __init__(self, message: object, status: int = WRONG_CALL) -> None:
        super().__init__(str(message))
        self.status = status
