//===- TensorMap.h - Arrays described to Hopper's copy engine ---*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DRIVER_TENSORMAP_H
#define SYMTILE_RUNTIME_DRIVER_TENSORMAP_H

#include "runtime/driver/Device.h"

namespace symtile {

/// The driver's CUtensorMap.
struct alignas(128) EncodedTensorMap {
  uint64_t opaque[16];
};

/// The driver's cuTensorMapEncodeTiled. Axes are listed innermost first, and
/// `strides`, in bytes, leaves the innermost one out.
using EncodeTiled = int(EncodedTensorMap *map, int dataType, uint32_t rank,
                        void *address, const uint64_t *sides,
                        const uint64_t *strides, const uint32_t *box,
                        const uint32_t *steps, int interleave, int swizzle,
                        int l2Promotion, int fill);

/// A launch's parameters, followed by one for each of the code's tensor maps.
///
/// Encoding touches no device memory and no stream, and the driver copies the
/// parameters, so a graph that captures the launch owns its maps.
class ParametersWithMaps {
public:
  /// Throws a Usage error if the arguments are beyond what a map can describe.
  ParametersWithMaps(const CodeObject &code, const Parameters &parameters,
                     EncodeTiled *encode);
  ParametersWithMaps(const ParametersWithMaps &) = delete;
  ParametersWithMaps &operator=(const ParametersWithMaps &) = delete;

  void *const *each() const { return pointers.data(); }

private:
  std::vector<EncodedTensorMap> maps;
  std::vector<void *> pointers;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_DRIVER_TENSORMAP_H
