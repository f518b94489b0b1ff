"""OpenCL for the tests."""

from devices.drivers import require

from demitasse.devices import selection


def opencl_device():
    """A new device object, with no kernel loaded, on the first OpenCL driver."""
    entry = selection.survey("opencl").devices.get("opencl:0")
    require(entry and not entry.problem, "an OpenCL driver")
    return entry.open("opencl:0")
