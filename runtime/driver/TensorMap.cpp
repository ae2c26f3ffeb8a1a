//===- TensorMap.cpp - Arrays described to Hopper's copy engine -----------===//

#include "runtime/driver/TensorMap.h"
#include "runtime/Error.h"

#include <algorithm>
#include <bit>

namespace symtile {
namespace {

constexpr int InterleaveNone = 0;
constexpr int PromoteTo128Bytes = 2;
constexpr int FillWithZeros = 0;

/// Of the address and of the stride, in bytes.
constexpr int64_t Alignment = 16;
constexpr int64_t StrideBytesLimit = int64_t(1) << 40;
/// The driver takes twice this, but a copy's coordinates are signed 32-bit.
constexpr int64_t MaxSide = int64_t(1) << 31;

/// One map, together with the arguments that it is made from.
class MapEncoder {
public:
  MapEncoder(const CodeObject &code, const TensorMap &map,
             const Parameters &parameters)
      : code(code), map(map), parameters(parameters) {}

  void encodeInto(EncodedTensorMap &result, EncodeTiled *encode) const {
    int64_t rows = side(map.rows, "rows");
    int64_t columns = side(map.columns, "columns");
    bool empty = rows <= 0 || columns <= 0;
    rows = std::max<int64_t>(rows, 1);
    columns = std::max<int64_t>(columns, 1);

    // A stride that is never taken may be anything, so give a valid one.
    uint64_t stride =
        empty || rows == 1
            ? (columns * map.elementBytes + Alignment - 1) & -Alignment
            : strideBytes();
    uint64_t sides[] = {static_cast<uint64_t>(columns),
                        static_cast<uint64_t>(rows)};
    uint32_t box[] = {map.boxColumns, map.boxRows};
    uint32_t steps[] = {1, 1};
    // The driver counts the unsigned types from 1 byte as 0, and the swizzles
    // from 32 bytes as 1.
    int dataType = std::countr_zero(map.elementBytes);
    int swizzle = std::countr_zero(map.boxColumns * map.elementBytes / 16);
    if (int status = encode(&result, dataType, 2, address(empty), sides,
                            &stride, box, steps, InterleaveNone, swizzle,
                            PromoteTo128Bytes, FillWithZeros))
      refuse(map.pointer, "the driver refused ", rows, " rows of ", columns,
             " elements, ", stride, " bytes apart, in boxes of ", map.boxRows,
             " by ", map.boxColumns, " (CUDA error ", status, ")");
  }

private:
  template <typename... Parts>
  [[noreturn]] void refuse(uint64_t culprit, const Parts &...parts) const {
    throw Error(ErrorKind::Usage, code.name, ", argument ", nameOf(culprit),
                ": cannot make a tensor map of ", nameOf(map.pointer), ": ",
                parts...);
  }

  std::string nameOf(uint64_t index) const {
    return index < code.argumentNames.size()
               ? concat("'", code.argumentNames[index], "'")
               : concat("#", index);
  }

  /// The parameters begin with the hidden state, which is not counted.
  int64_t argument(uint64_t index) const {
    if (index + 1 >= parameters.size())
      refuse(index, "the launch has no such argument");
    return parameters.integer(static_cast<uint32_t>(index + 1));
  }

  int64_t valueOf(int64_t field) const {
    return field >= 0 ? field : argument(~field);
  }

  uint64_t sourceOf(int64_t field) const {
    return field >= 0 ? map.pointer : ~field;
  }

  int64_t side(int64_t field, const char *unit) const {
    int64_t value = valueOf(field);
    if (value > MaxSide)
      refuse(sourceOf(field), "it has ", value, " ", unit,
             ", and the limit is ", MaxSide);
    return value;
  }

  int64_t strideBytes() const {
    int64_t stride = valueOf(map.stride);
    if (stride < 0 || stride >= StrideBytesLimit / map.elementBytes ||
        stride * map.elementBytes % Alignment != 0)
      refuse(sourceOf(map.stride), "its stride is ", stride,
             " elements, and must be a multiple of 16 bytes from 0 to below "
             "2^40");
    return stride * map.elementBytes;
  }

  void *address(bool empty) const {
    int64_t address = argument(map.pointer);
    // Nothing is read through such a map, but the driver wants an address. The
    // state's is aligned device memory.
    if (empty || address == 0)
      address = parameters.integer(0);
    if (address % Alignment != 0)
      refuse(map.pointer, "its address is not a multiple of 16");
    return reinterpret_cast<void *>(address);
  }

  const CodeObject &code;
  const TensorMap &map;
  const Parameters &parameters;
};

} // namespace

ParametersWithMaps::ParametersWithMaps(const CodeObject &code,
                                       const Parameters &parameters,
                                       EncodeTiled *encode)
    : maps(code.tensorMaps.size()), pointers(parameters.size() + maps.size()) {
  std::copy_n(parameters.each(), parameters.size(), pointers.begin());
  for (size_t index = 0; index < maps.size(); ++index) {
    MapEncoder(code, code.tensorMaps[index], parameters)
        .encodeInto(maps[index], encode);
    pointers[parameters.size() + index] = &maps[index];
  }
}

} // namespace symtile
