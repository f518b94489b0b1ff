"""DLPack's two kinds of capsule, in and out. The offsets are those of dlpack.h."""

import ctypes
import weakref

import numpy as np
import pytest
from devices.drivers import mock_device

from demitasse.dlpack import DeviceArray

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
READ_ONLY = 1
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture
def card(device):
    return device if device.dlpack else mock_device("cuda", 1)


def on(card):
    buffer = card.allocate(VALUES.nbytes)
    card.upload(buffer, VALUES)
    card.synchronize()
    return buffer, DeviceArray.of(card, buffer, VALUES.shape, channels_last=False)


def words(capsule, name):
    return np.ctypeslib.as_array((ctypes.c_uint32 * 12).from_address(_pointer(capsule, name)))


@pytest.mark.parametrize("version", [(1, 0), (1, 2), (2, 0)])
def test_a_consumer_of_version_1_gets_a_read_only_capsule(card, version):
    buffer, array = on(card)
    capsule = array.__dlpack__(max_version=version)
    fields = words(capsule, b"dltensor_versioned")
    assert (fields[0], fields[6], tuple(fields[10:12])) == (1, READ_ONLY, card.dlpack)
    assert fields[8:10].view(np.uint64) == buffer.handle


@pytest.mark.parametrize("options", [{}, {"max_version": None}, {"max_version": (0, 8)}])
def test_an_older_consumer_gets_the_old_capsule(card, options):
    buffer, array = on(card)
    array.__dlpack__(max_version=(1, 0))
    capsule = array.__dlpack__(**options)
    fields = words(capsule, b"dltensor")
    assert (fields[:2].view(np.uint64), tuple(fields[2:4])) == (buffer.handle, card.dlpack)


def test_a_copy_on_the_host_may_be_written(card):
    _, array = on(card)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), VALUES)
    capsule = array.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert not words(capsule, b"dltensor_versioned")[6] & READ_ONLY


class OldProducer:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class ReadOnlyProducer(OldProducer):
    def __dlpack__(self, stream=None, max_version=None):
        if max_version is None:
            raise BufferError("an old capsule cannot say that the memory is read-only")
        return self._array.__dlpack__(max_version=max_version)


@pytest.mark.parametrize("producer", [OldProducer, ReadOnlyProducer])
def test_either_capsule_is_read_in_place_and_given_back(card, producer):
    buffer, array = on(card)
    taken = DeviceArray.taken_from(producer(array), card)
    assert taken.buffer().handle == buffer.handle
    alive = weakref.ref(buffer)
    del buffer, array
    np.testing.assert_array_equal(np.asarray(taken), VALUES)
    assert alive()
    del taken
    assert not alive()


def test_a_capsule_of_an_unknown_version_is_refused(card):
    class FutureProducer(OldProducer):
        def __dlpack__(self, **options):
            capsule = self._array.__dlpack__(**options)
            words(capsule, b"dltensor_versioned")[0] = 2
            return capsule

    with pytest.raises(BufferError, match="not of DLPack 1"):
        DeviceArray.taken_from(FutureProducer(on(card)[1]), card)
