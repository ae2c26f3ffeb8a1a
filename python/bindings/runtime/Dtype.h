//===- Dtype.h - The element types that kernels know ------------*- C++ -*-===//

#ifndef SYMTILE_PYTHON_BINDINGS_RUNTIME_DTYPE_H
#define SYMTILE_PYTHON_BINDINGS_RUNTIME_DTYPE_H

#include "runtime/Error.h"

#include <cstdint>
#include <string_view>

namespace symtile::python {

struct Dtype {
  /// NumPy's.
  const char *name;
  uint8_t bytes;
  uint8_t dlpackCode;

  bool isInteger() const { return dlpackCode <= 1; }
};

inline constexpr Dtype Dtypes[] = {
    {"float32", 4, 2},
    {"bfloat16", 2, 4},
    {"float16", 2, 2},
    {"int32", 4, 0},
    {"int64", 8, 0},
    {"uint64", 8, 1},
    {"bool", 1, 6},
    {"int8", 1, 0},
    {"int16", 2, 0},
    {"uint8", 1, 1},
    {"uint16", 2, 1},
    {"uint32", 4, 1},
    {"float64", 8, 2},
    {"float8_e4m3fn", 1, 10},
    {"float8_e4m3fnuz", 1, 11},
    {"float8_e5m2", 1, 12},
    {"float8_e5m2fnuz", 1, 13},
};

constexpr const Dtype &dtypeNamed(std::string_view name) {
  for (const Dtype &dtype : Dtypes)
    if (name == dtype.name)
      return dtype;
  throw Error(ErrorKind::Usage, "kernels have no dtype ", name);
}

} // namespace symtile::python

#endif // SYMTILE_PYTHON_BINDINGS_RUNTIME_DTYPE_H
