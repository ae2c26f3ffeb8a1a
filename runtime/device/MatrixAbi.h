//===- MatrixAbi.h - How the compiler calls the matrix model ----*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DEVICE_MATRIXABI_H
#define SYMTILE_RUNTIME_DEVICE_MATRIXABI_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding

namespace symtile::abi {

/// In order of size.
enum class Element : uint32_t {
  I8,
  E4M3,
  E5M2,
  E4M3Fnuz,
  E5M2Fnuz,
  F16,
  BF16,
  TF32,
  F32
};

/// Where an operand is. In shared memory it is given by its descriptor.
enum class Holder : uint32_t { Registers, Shared, Transposed };

/// The slots of one kernel that a copy engine can fill.
inline constexpr uint32_t MaxArrivals = 32;

} // namespace symtile::abi

#endif // SYMTILE_RUNTIME_DEVICE_MATRIXABI_H
