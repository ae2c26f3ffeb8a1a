//===- TensorMaps.cpp - Which windows a copy engine can fetch -------------===//

#include "passes/TensorMaps.h"

#include "dialect/Buffer.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace symtile;

static constexpr int64_t MaxBoxSide = 256;
/// The rows of one period of the swizzle.
static constexpr int64_t MinBoxRows = 8;

static std::optional<int64_t> argumentNumber(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return argument.getArgNumber();
  return std::nullopt;
}

/// A constant as itself, and an argument as the complement of its number.
static std::optional<int64_t> atLaunch(Value value) {
  if (auto widened = value.getDefiningOp<arith::ExtSIOp>())
    value = widened.getIn();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return number.isNegative() ? std::nullopt
                               : std::optional(number.getSExtValue());
  std::optional<int64_t> number = argumentNumber(value);
  if (!number || value.getType().getIntOrFloatBitWidth() < 32)
    return std::nullopt;
  return ~*number;
}

std::optional<MappedWindow> MappedWindow::of(WindowOp window, BufferType buffer,
                                             const Contiguity &contiguity) {
  unsigned axis = buffer.getInner();
  auto at = [&](unsigned field, unsigned along) {
    return window->getOperand(1 + 2 * field + along);
  };
  MappedWindow mapped{window.getSource().getDefiningOp<LoadOp>().getBase(),
                      at(0, 1 - axis),
                      at(0, axis),
                      at(1, 1 - axis),
                      at(1, axis),
                      {}};
  Value stride = at(2, 1 - axis);
  int64_t size = buffer.getElementType().getIntOrFloatBitWidth() / 8;
  auto isAligned = [&](Value value, int64_t scale) {
    return contiguity.of(value).front().divisibility * scale >= VectorBytes;
  };
  RankedTensorType tile = tileOf(buffer);
  if (size > 4 || buffer != panelBuffer(tile, axis, Swizzle::Standard) ||
      panelBytesOf(buffer) <= VectorBytes ||
      tile.getDimSize(1 - axis) < MinBoxRows ||
      !matchPattern(at(2, axis), m_One()) || !isAligned(mapped.base, 1) ||
      !isAligned(stride, size) || !isAligned(mapped.inner, size))
    return std::nullopt;

  for (std::optional<int64_t> field :
       {argumentNumber(mapped.base), std::optional(size),
        atLaunch(mapped.outerSide), atLaunch(mapped.innerSide),
        atLaunch(stride)}) {
    if (!field)
      return std::nullopt;
    mapped.map.push_back(*field);
  }
  mapped.map.append({std::min(MaxBoxSide, tile.getDimSize(1 - axis)),
                     panelBytesOf(buffer) / size});
  return mapped;
}

void MappedWindow::copy(ImplicitLocOpBuilder &b, Value outerAt, Value innerAt,
                        Value slot, Value fence) const {
  // No map is empty, so the window of an empty array is moved off the map.
  for (Value side : {outerSide, innerSide}) {
    Value isEmpty = b.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::sle, side,
        arith::ConstantIntOp::create(b, side.getType(), 0));
    outerAt = b.createOrFold<arith::SelectOp>(
        isEmpty, arith::ConstantIntOp::create(b, -MaxTileElements, 32),
        outerAt);
  }
  CopyWindowOp::create(b, base, outerAt, innerAt, slot, fence, map);
}
