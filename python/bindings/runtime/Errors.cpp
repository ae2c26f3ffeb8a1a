//===- Errors.cpp - C++ exceptions as Python's ----------------------------===//

#include "python/bindings/runtime/Errors.h"
#include "runtime/Error.h"

#include <pybind11/pybind11.h>

namespace py = pybind11;

namespace symtile::python {

static const char *className(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::Usage:
    return "UsageError";
  case ErrorKind::OutOfMemory:
    return "OutOfMemoryError";
  case ErrorKind::Peer:
    return "PeerError";
  case ErrorKind::Check:
    return "CheckError";
  case ErrorKind::System:
    break;
  }
  return "Error";
}

void raise(const std::exception_ptr &exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error &error) {
    const char *home = error.kind == ErrorKind::OutOfMemory ? "symtile._runtime"
                                                            : "symtile.errors";
    std::string text = error.what();
    // A kernel's message may have been cut in the middle of a character.
    py::set_error(py::module_::import(home).attr(className(error.kind)),
                  py::reinterpret_steal<py::object>(PyUnicode_DecodeUTF8(
                      text.data(), std::ssize(text), "replace")));
  } catch (py::error_already_set &error) {
    error.restore();
  } catch (const py::builtin_exception &error) {
    error.set_error();
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

} // namespace symtile::python
