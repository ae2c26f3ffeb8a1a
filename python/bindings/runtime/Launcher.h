//===- Launcher.h - Launching a kernel from Python --------------*- C++ -*-===//

#ifndef SYMTILE_PYTHON_BINDINGS_RUNTIME_LAUNCHER_H
#define SYMTILE_PYTHON_BINDINGS_RUNTIME_LAUNCHER_H

#include <pybind11/pybind11.h>

namespace symtile::python {

void bindLauncher(pybind11::module_ &module);

} // namespace symtile::python

#endif // SYMTILE_PYTHON_BINDINGS_RUNTIME_LAUNCHER_H
