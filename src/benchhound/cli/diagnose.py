def diagnose() -> None:
    raise NotImplementedError
