//===- Workers.h - Host threads that help with a launch ---------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DRIVER_WORKERS_H
#define SYMTILE_RUNTIME_DRIVER_WORKERS_H

#include <cstdint>
#include <functional>

namespace symtile {

/// How many cores this process may run on.
uint32_t countCores();

/// Calls `work(0)` here and `work(1)` to `work(count - 1)` on the calling
/// thread's own helpers, and waits for them. Unless `everyOne` is set, helpers
/// that have not started when `work(0)` returns are left out. `work` must not
/// throw.
void runOnWorkers(uint32_t count, bool everyOne,
                  const std::function<void(uint32_t)> &work);

} // namespace symtile

#endif // SYMTILE_RUNTIME_DRIVER_WORKERS_H
