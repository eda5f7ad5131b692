"""Every error that cubefactor raises on purpose, with the exit status that the command gives it."""


class CubefactorError(Exception):
    """The job could not finish. The message is written for the user."""

    exit_status = 1


class InputError(CubefactorError, ValueError):
    """The data or the settings cannot be used."""

    exit_status = 2


class BatchError(CubefactorError):
    """Some scenes of a batch failed. The others are finished."""

    exit_status = 3


class OutputBusyError(CubefactorError):
    """Another run is writing to the same output."""

    exit_status = 4


class StoppedError(CubefactorError):
    """The job stopped early, on a signal or at its QPU budget. Repeating it resumes it."""

    exit_status = 5
