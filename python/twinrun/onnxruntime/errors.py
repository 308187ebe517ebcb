"""ONNX Runtime's exception classes. What is raised also derives from Twinrun's own class for the same failure."""

from .. import errors


class Fail(errors.Error): ...


class InvalidArgument(errors.Error): ...


class NoSuchFile(errors.Error): ...


class NoModel(errors.Error): ...


class EngineError(errors.Error): ...


class RuntimeException(errors.Error): ...


class InvalidProtobuf(errors.Error): ...


class ModelLoaded(errors.Error): ...


class NotImplemented(errors.Error): ...


class InvalidGraph(errors.Error): ...


class EPFail(errors.Error): ...


class ModelLoadCanceled(errors.Error): ...


class ModelRequiresCompilation(errors.Error): ...


class NotFound(errors.Error): ...


class DeviceReset(errors.Error): ...


# ONNX Runtime's choice among several classes varies from operator to operator, so these are all of them.
class InvalidInput(InvalidArgument, errors.UsageError): ...


class MissingFile(NoSuchFile, errors.FileError): ...


class DamagedFile(InvalidProtobuf, Fail, errors.FileError): ...


class InvalidModel(InvalidGraph, NotImplemented, Fail, errors.ModelError): ...


class NodeFailed(InvalidArgument, RuntimeException, Fail, errors.ModelError): ...


class Stopped(Fail, errors.StoppedError): ...


class UnsupportedSetting(Fail, errors.UsageError, RuntimeError): ...


def translated(error: errors.Error, *, is_loading: bool = False) -> errors.Error:
    kinds: dict[type[errors.Error], type[errors.Error]] = {
        errors.UsageError: InvalidInput,
        errors.FileError: DamagedFile,
        errors.ModelError: InvalidModel if is_loading else NodeFailed,
        errors.StoppedError: Stopped,
        errors.Error: Fail,
    }
    return kinds[type(error)](*error.args) if type(error) in kinds else error


def in_place_of(error: Exception) -> Exception:
    """Programs catch the classes above, so an error of the real package becomes the one of the same name."""
    own = globals().get(type(error).__name__)
    return own(*error.args) if isinstance(own, type) and issubclass(own, errors.Error) else error
