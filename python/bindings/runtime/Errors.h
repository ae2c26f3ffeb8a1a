//===- Errors.h - C++ exceptions as Python's --------------------*- C++ -*-===//

#ifndef SYMTILE_PYTHON_BINDINGS_RUNTIME_ERRORS_H
#define SYMTILE_PYTHON_BINDINGS_RUNTIME_ERRORS_H

#include <exception>

namespace symtile::python {

/// Sets Python's error indicator to the counterpart of `exception`.
void raise(const std::exception_ptr &exception);

} // namespace symtile::python

#endif // SYMTILE_PYTHON_BINDINGS_RUNTIME_ERRORS_H
