from ..environment import OrtDevice
from ..io_binding import IOBinding
from ..session import InferenceSession
from ..values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
