//===- Patience.h - When silence means that a rank is lost ------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_PATIENCE_H
#define SYMTILE_RUNTIME_WORLD_PATIENCE_H

#include "runtime/Waiting.h"

#include <algorithm>

namespace symtile {

/// Half the timeout, so that the silent rank is named before the waits for it
/// end. Less than a second would blame ranks that were only short of a core.
inline Seconds patienceFor(Seconds timeout) {
  return std::max(timeout / 2, Seconds(1));
}

/// News of a failure may overtake values that were sent before it.
inline constexpr Seconds OvertakenFor{0.5};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_PATIENCE_H
