//===- Current.h - The caller's world and stream ----------------*- C++ -*-===//
//
// Everything here needs the GIL.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_PYTHON_BINDINGS_RUNTIME_CURRENT_H
#define SYMTILE_PYTHON_BINDINGS_RUNTIME_CURRENT_H

#include "runtime/world/Context.h"

namespace symtile::python {

/// Null restores what would be current without it.
void setThreadContext(std::shared_ptr<Context> context);
void setProcessContext(std::shared_ptr<Context> context);

/// This thread's world, else the process's, else null.
std::shared_ptr<Context> currentWorld();

/// The current world, else a context on the default target.
std::shared_ptr<Context> currentContext();

/// torch's current stream if torch uses the GPU, else the context's own.
Stream currentStream(const Context &context);

} // namespace symtile::python

#endif // SYMTILE_PYTHON_BINDINGS_RUNTIME_CURRENT_H
