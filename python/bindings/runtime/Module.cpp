//===- Module.cpp - symtile._runtime --------------------------------------===//

#include "python/bindings/runtime/Arrays.h"
#include "python/bindings/runtime/Current.h"
#include "python/bindings/runtime/Errors.h"
#include "python/bindings/runtime/Launcher.h"
#include "python/bindings/runtime/Worlds.h"
#include "runtime/driver/Drivers.h"

#include <csignal>
#include <sys/prctl.h>
#include <unistd.h>

namespace py = pybind11;

namespace symtile::python {

static void checkSignals() {
  // Python handles signals only on its main thread.
  if (gettid() != getpid())
    return;
  py::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0)
    throw py::error_already_set();
}

static void print(const std::string &lines) {
  py::gil_scoped_acquire held;
  py::print(py::bytes(lines).attr("decode")("utf-8", "replace"),
            py::arg("end") = "", py::arg("flush") = true);
}

static void synchronize() {
  std::shared_ptr<Context> context = currentContext();
  Stream stream = currentStream(*context);
  py::gil_scoped_release released;
  context->synchronize(stream);
}

static void copy(uint64_t to, uint64_t from, uint64_t bytes) {
  std::shared_ptr<Context> context = currentContext();
  Stream stream = currentStream(*context);
  py::gil_scoped_release released;
  context->device.copy(to, from, bytes, stream);
}

static void freeSetAside(const std::string &target) {
  for (int ordinal = 0; ordinal < countDevices(target); ++ordinal)
    openDevice(target, ordinal).freeSetAside();
}

static void bindDevices(py::module_ &module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("default_target", [] { return std::string(defaultTarget()); });
  module.def("current_target", [] { return currentContext()->target; });
  module.def("count_devices", &countDevices);
  module.def("free_set_aside", &freeSetAside, WithoutGil());
  module.def("synchronize", &synchronize);
  module.def("copy", &copy);
  module.def("current_stream", [] {
    return reinterpret_cast<uintptr_t>(currentStream(*currentContext()));
  });
  py::class_<Event>(module, "Event")
      .def(py::init([] { return currentContext()->device.createEvent(); }))
      .def("record",
           [](Event &event) {
             Stream stream = currentStream(*currentContext());
             py::gil_scoped_release released;
             event.record(stream);
           })
      .def("seconds_since", &Event::secondsSince, WithoutGil());
}

} // namespace symtile::python

PYBIND11_MODULE(_runtime, module) {
  using namespace symtile;
  // Now, since torch may start a driver before we do.
  requestHardwareQueues();
  setInterruptCheck(python::checkSignals);
  setPrinter(python::print);
  py::register_local_exception_translator(
      [](std::exception_ptr exception) { python::raise(exception); });
  module.attr("OutOfMemoryError") =
      py::reinterpret_steal<py::object>(PyErr_NewException(
          "symtile._runtime.OutOfMemoryError",
          py::module_::import("symtile.errors").attr("UsageError").ptr(),
          nullptr));
  module.attr("DEFAULT_TIMEOUT") = DefaultTimeout.count();
  module.def("die_with_parent", [] { prctl(PR_SET_PDEATHSIG, SIGKILL); });
  module.def("forget_worlds", [] {
    // In a forked child their threads are gone, so they cannot be destroyed.
    new std::shared_ptr(python::currentWorld());
    python::setThreadContext(nullptr);
    new std::shared_ptr(python::currentWorld());
    python::setProcessContext(nullptr);
  });
  python::bindDevices(module);
  python::bindArrays(module);
  python::bindWorlds(module);
  python::bindLauncher(module);
}
