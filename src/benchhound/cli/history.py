def history() -> None:
    raise NotImplementedError
